package main

import (
	"errors"
	"time"

	"github.com/prometheus/common/model"
)

// age is a duration flag that also takes days, as in "90d".
type age time.Duration

func (a *age) Type() string { return "age" }

func (a *age) String() string {
	if *a == 0 {
		return ""
	}
	return time.Duration(*a).String()
}

func (a *age) Set(s string) error {
	d, err := model.ParseDuration(s)
	if err != nil || d == 0 {
		return errors.New(`must be a time such as "90d", "12h" or "1h30m"`)
	}
	*a = age(d)
	return nil
}

package main

import (
	"testing"

	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// A script whose variable is unset writes this.
func TestAFeatureGateWithNoValueIsWrongUsage(t *testing.T) {
	_, stderr, exit := testenv.Run(t, "version", "--feature-gates=KMSv1=")
	fx.Equal(t, "exit status", exit, exitUsage)
	fx.Contains(t, stderr, "--feature-gates", "KMSv1")
}

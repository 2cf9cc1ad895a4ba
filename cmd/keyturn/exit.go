package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// Exit statuses. Scripts depend on them.
const (
	exitYes     = 0
	exitNo      = 1
	exitUsage   = 2
	exitUnknown = 3
)

// exitError chooses a command's exit status. A nil err means that the command
// has already printed its verdict.
type exitError struct {
	status int
	err    error
}

func (e *exitError) Error() string {
	if e.err == nil {
		return fmt.Sprintf("exit status %d", e.status)
	}
	return e.err.Error()
}

func (e *exitError) Unwrap() error { return e.err }

// usage marks err as a fault in the command line.
func usage(err error) error { return &exitError{exitUsage, err} }

// defaultToNo gives status 1 to the plain errors of every command's RunE, so
// that what is left unmarked can only be cobra's own complaint about usage.
func defaultToNo(cmd *cobra.Command) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			err := run(cmd, args)
			if _, marked := errors.AsType[*exitError](err); err == nil || marked {
				return err
			}
			if fault.IsUnknown(err) {
				return &exitError{exitUnknown, err}
			}
			return &exitError{exitNo, err}
		}
	}
	for _, sub := range cmd.Commands() {
		defaultToNo(sub)
	}
}

// failure is what "-o json" prints for a command that ends with no result.
type failure struct {
	Error      string `json:"error"`
	Hint       string `json:"hint,omitempty"`
	ExitStatus int    `json:"exitStatus"`
}

// reportError prints err and returns the exit status for it. A command that succeeded
// still exits 1 if its result could not be printed.
func reportError(cmd *cobra.Command, out *stdout, err error) int {
	if out.err != nil && !errors.Is(err, out.err) {
		cmd.PrintErrln("keyturn: cannot print the result:", out.err)
	}
	switch {
	case err == nil && out.err != nil:
		return exitNo
	case err == nil:
		return exitYes
	}
	exit, marked := errors.AsType[*exitError](err)
	if !marked {
		exit = &exitError{exitUsage, err}
	}
	if exit.err == nil {
		return exit.status
	}
	cmd.PrintErrln("keyturn:", text.SafeLines(strings.ReplaceAll(err.Error(), "\n\t", "\n  ")))
	if exit.status == exitUsage {
		cmd.PrintErrf("Run \"%s --help\" for usage.\n", cmd.CommandPath())
	} else if wantsJSON(cmd) && !out.used {
		message, hint := fault.Split(err)
		_ = printJSON(out, failure{message, hint, exit.status}) // standard error has said it too
	}
	return exit.status
}

// withVerdict gives err the exit status of a verdict.
func withVerdict(verdict status.Verdict, err error) error {
	switch verdict {
	case status.False:
		return &exitError{exitNo, err}
	case status.Unknown:
		return &exitError{exitUnknown, err}
	}
	return err
}

// exitFor ends a command that has printed its verdict.
func exitFor(verdict status.Verdict) error { return withVerdict(verdict, nil) }

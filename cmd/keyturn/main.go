// Command keyturn takes a Kubernetes control plane from one
// EncryptionConfiguration to the next without making any object unreadable.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/klog/v2"

	"github.com/keyturn-project/keyturn/internal/ui/logsink"
)

func main() { os.Exit(execute()) }

func execute() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends whatever the first does not

	root, out := newRootCommand(), &stdout{file: os.Stdout}
	root.SetOut(out)
	if cmd, _, err := root.Find(os.Args[1:]); err == nil {
		refuseSecondConfig(cmd)
		if cmd.Name() == "run" {
			// The daemon outlives a log reader that stalls, and one that goes away.
			signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
			log := logsink.New(os.Stderr)
			defer log.Flush(2 * time.Second)
			cmd.SetErr(log)
		}
	}
	cmd, err := root.ExecuteContextC(ctx)
	klog.Flush()
	return reportError(cmd, out, err)
}

// refuseSecondConfig keeps one --config from silently replacing another, which
// reads as if both files counted.
func refuseSecondConfig(cmd *cobra.Command) {
	if flag := cmd.Flags().Lookup("config"); flag != nil {
		flag.Value = &onlyOne{Value: flag.Value}
	}
}

// onlyOne is a flag that may be repeated only with the same value.
type onlyOne struct {
	pflag.Value
	given bool
}

func (o *onlyOne) Set(value string) error {
	if o.given && value != o.String() {
		return fmt.Errorf("it is %q already, and takes one file", o.String())
	}
	o.given = true
	return o.Value.Set(value)
}

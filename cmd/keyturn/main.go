// Command keyturn takes a Kubernetes control plane from one
// EncryptionConfiguration to the next without making any object unreadable.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"k8s.io/klog/v2"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	root := newRootCommand()
	cmd, err := root.ExecuteContextC(ctx)
	stop()
	klog.Flush()
	os.Exit(report(cmd, err))
}

package main

import (
	"fmt"
	"io"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// version is stamped in by release builds, with -ldflags "-X main.version=...".
var version string

type buildInfo struct {
	Version   string `json:"version"`
	GoVersion string `json:"goVersion"`
	Platform  string `json:"platform"`
}

func currentVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return info.Main.Version
	}
	return version
}

func newVersionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print the version", Args: cobra.NoArgs}
	output := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		info := buildInfo{currentVersion(), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
		return printResult(cmd, *output, info, func(w io.Writer, info buildInfo) {
			fmt.Fprintf(w, "keyturn %s (%s, %s)\n", info.Version, info.GoVersion, info.Platform)
		})
	}
	return cmd
}

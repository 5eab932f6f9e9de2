package main

import (
	"context"
	"flag"
	"fmt"
	"runtime"
	"strconv"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/meshwait/meshwait/internal/cli"
	"github.com/meshwait/meshwait/internal/emissary"
	"github.com/meshwait/meshwait/internal/executor"
)

func newRoot() *cobra.Command {
	var flags executor.Flags
	root := &cobra.Command{
		Use:           "meshwait",
		Short:         "An executor for Argo Workflows that waits for a service mesh's proxy, and stops it",
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(*cobra.Command, []string) error {
			var klogFlags flag.FlagSet
			klog.InitFlags(&klogFlags)
			_ = klogFlags.Set("v", strconv.Itoa(flags.Logging.Verbosity))
			return flags.Logging.Apply()
		},
	}
	root.CompletionOptions.DisableDefaultCmd = true
	flags.Logging.Bind(root.PersistentFlags())
	flags.Connection.Bind(root.PersistentFlags())

	step := func(use, short string, args cobra.PositionalArgs, run func(context.Context, executor.Flags) error) *cobra.Command {
		return &cobra.Command{Use: use, Short: short, Args: args, RunE: func(cmd *cobra.Command, _ []string) error {
			return run(cmd.Context(), flags)
		}}
	}
	root.AddCommand(
		step("init", "Prepare a step's pod and load its inputs", cobra.NoArgs, executor.Init),
		step("wait", "Gate a step, save its outputs, and stop its sidecars", cobra.NoArgs, executor.Wait),
		step("data [JSON]", "Run a data template", cobra.MaximumNArgs(1), executor.Data),
		&cobra.Command{
			Use: "resource ACTION", Short: "Run a resource template", Args: cobra.ExactArgs(1),
			RunE: func(cmd *cobra.Command, args []string) error { return executor.Resource(cmd.Context(), flags, args[0]) },
		},
		group("agent", "Run HTTP and plugin templates",
			step("init", "Write the plugins' tokens", cobra.NoArgs, executor.AgentInit),
			step("main", "Run the agent", cobra.NoArgs, executor.Agent)),
		group("artifact", "Manage artifacts",
			step("delete", "Delete the artifacts of a garbage collection task", cobra.NoArgs, executor.DeleteArtifacts)),
		passThrough("emissary -- COMMAND [ARG...]", "Run a step's command", emissary.Command),
		passThrough("run [flags] -- COMMAND [ARG...]", "Run any command once the pod's sidecars are ready, and stop them after it", emissary.Standalone),
		&cobra.Command{
			Use: "install DIR", Short: `Copy a small program that has "run" to DIR/meshwait`, Args: cobra.ExactArgs(1),
			RunE: func(_ *cobra.Command, args []string) error { return executor.Install(args[0]) },
		},
		passThrough("kill SIGNAL PID", "Signal a process", emissary.Kill),
		newVersion(),
	)
	return root
}

func group(use, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	cmd.AddCommand(commands...)
	return cmd
}

// passThrough is a command that meshwait-emissary has too, and that parses its own arguments.
func passThrough(use, short string, run func(args []string) error) *cobra.Command {
	return &cobra.Command{Use: use, Short: short, DisableFlagParsing: true, RunE: func(_ *cobra.Command, args []string) error { return run(args) }}
}

func newVersion() *cobra.Command {
	var short bool
	cmd := &cobra.Command{Use: "version", Short: "Print the version", Args: cobra.NoArgs, Run: func(*cobra.Command, []string) {
		fmt.Println("meshwait:", cli.Version())
		if !short {
			fmt.Printf("  GoVersion: %s\n  Platform: %s/%s\n", runtime.Version(), runtime.GOOS, runtime.GOARCH)
		}
	}}
	cmd.Flags().BoolVar(&short, "short", false, "Print only the version")
	return cmd
}

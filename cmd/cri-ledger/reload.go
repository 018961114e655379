package main

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/config"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

// reloadCommand is the unit's ExecReload, which has the unit's present variables.
func reloadCommand() *cobra.Command {
	return &cobra.Command{
		Use: "__reload MAINPID", Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			pid, err := strconv.Atoi(args[0])
			if err != nil || pid <= 1 {
				return fmt.Errorf("%q is not the id of the proxy's process", args[0])
			}
			cfg, _ := config.Load(cmd.Flags()) // the new process judges the settings
			conn, err := cri.Dial(cfg.Listen)
			if err != nil {
				return err
			}
			defer conn.Close()
			variables := slices.DeleteFunc(os.Environ(), func(v string) bool { return !strings.HasPrefix(v, config.VariablePrefix) })
			_, err = adminpb.NewAdminClient(conn).Reload(cmd.Context(), &adminpb.ReloadRequest{Environment: variables})
			if status.Code(err) == codes.Unimplemented {
				notice(cmd.ErrOrStderr(), "the running version cannot hand over, so it is restarted")
				return syscall.Kill(pid, syscall.SIGTERM)
			}
			return err
		},
	}
}

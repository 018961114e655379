package main

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/urfave/cli/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/cri-ledger/cri-ledger/internal/config"
	"github.com/cri-ledger/cri-ledger/internal/oneshot"
	"github.com/cri-ledger/cri-ledger/internal/output"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

// reloadCommand is the unit's ExecReload, which has the unit's present variables.
func reloadCommand() *cli.Command {
	return &cli.Command{
		Name: "__reload", ArgsUsage: "MAINPID", Hidden: true,
		Action: func(c *cli.Context) error {
			pid, err := strconv.Atoi(c.Args().First())
			if err != nil || pid <= 1 {
				return fmt.Errorf("%q is not the id of the proxy's process", c.Args().First())
			}
			cfg, _ := config.Load(nil) // the new process judges the settings
			proxy := adminpb.NewAdminClient(oneshot.Conn{Socket: cfg.Listen})
			variables := slices.DeleteFunc(os.Environ(), func(v string) bool { return !strings.HasPrefix(v, config.VariablePrefix) })
			_, err = proxy.Reload(c.Context, &adminpb.ReloadRequest{Environment: variables})
			if status.Code(err) == codes.Unimplemented {
				output.Notice(c.App.ErrWriter, "the running version cannot hand over, so it is restarted")
				return syscall.Kill(pid, syscall.SIGTERM)
			}
			return err
		},
	}
}

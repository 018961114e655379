package cni

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestADELWaitsUntilNoSandboxIsBeingMade(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		made := time.Now().Add(time.Minute)
		var ran time.Time
		err := new(Turns).Between(t.Context(), func() bool { return time.Now().Before(made) }, func(context.Context) error {
			ran = time.Now()
			return nil
		})
		if err != nil || ran.Before(made) {
			t.Errorf("the sandbox was made at %v, and the DEL ran at %v, with error %v", made, ran, err)
		}
	})
}

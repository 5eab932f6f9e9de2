//go:build !linux

package handover

import "os"

func widen(*os.File) {}

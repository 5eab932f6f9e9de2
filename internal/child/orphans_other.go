//go:build !linux

package child

// Pods run on Linux. Elsewhere orphans go to the system's first process and are not ours to end.

func adoptOrphans() {}

func children() []int { return nil }

package main

import (
	"os"
	"time"

	"github.com/shirou/gopsutil/v4/process"
)

// cpuOf returns the processor time that a process has used.
func cpuOf(pid int) time.Duration {
	t := must(must(process.NewProcess(int32(pid))).Times())
	return time.Duration((t.User + t.System) * float64(time.Second))
}

func cpuTime() time.Duration { return cpuOf(os.Getpid()) }

//go:build unix && !linux

package child

// endedChildren knows nothing here, so a child counts only while it runs.
func endedChildren(int32) reading { return reading{} }

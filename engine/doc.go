// Package engine tells alive, stuck and dead apart.
//
// An [Engine] keeps one stream per worker id. A stream is alive while beats
// arrive, stuck when they arrive but the work behind them stands still, and
// dead when they stop. Dead is a suspicion, not a proof: the engine reports,
// and the host acts.
//
// Beats come in through [Engine.Observe] or, from a transport, through a
// [Source]. Changes go out through [Engine.Subscribe].
//
// Only the engine's own monotonic clock counts, and silence counts only while
// the engine could hear. A lost broker, a backlog or a frozen process makes the
// engine blind; it makes no worker dead.
//
// The package does no I/O. Everything in it is safe for concurrent use.
package engine

package engine

import (
	"context"
	"fmt"
	"strings"
)

// A Conn is the host's hold on a stream for as long as one of its own connections
// lasts. It has no goroutine and no timer, and is safe for concurrent use.
type Conn struct {
	source *Source
	id     string
	since  instant
	ctx    context.Context
	end    context.CancelCauseFunc
}

// Track is [Source.Track] for a connection that belongs to no source.
func (e *Engine) Track(ctx context.Context, id string) (*Conn, context.Context, error) {
	return e.direct.Track(ctx, id)
}

// Track ties a connection that the host serves to the stream id, which is Pending if it
// was unknown or had left. The context that it returns ends with ctx, or with a cause of:
//
//   - [ErrDead] when the stream dies, even if the connection never beat;
//   - [ErrReplaced] when a later Track takes the id;
//   - [ErrClosed] when the Conn or the engine is closed, or the stream forgotten.
//
// To connect is not to beat: a stream's silence goes on counting until the first Beat.
func (s *Source) Track(ctx context.Context, id string) (*Conn, context.Context, error) {
	e := s.engine
	if err := s.checkOpen(); err != nil {
		return nil, nil, err
	}
	m := e.moment()
	c := &Conn{source: s, id: strings.Clone(id), since: m.now}
	c.ctx, c.end = context.WithCancelCause(ctx)
	sh, pos, err := e.admit(id, m, true)
	if err != nil {
		c.end(err)
		s.RefuseFor(id, err)
		return nil, nil, err
	}
	defer sh.mu.Unlock()

	r := &sh.records[pos]
	was, news := *r, change{}
	if r.state == 0 || r.state == Left {
		r.await(s, m)
		news.cause = CauseExpected
	}
	r.edit().conn = c
	e.commit(sh, pos, &was, m, listOf(news)...)
	if e.tracking.Store(true); e.closed.Load() {
		c.end(errEngineClosed) // Close may have looked before the Conn was there
	}
	return c, c.ctx, nil
}

// Beat takes a beat of the connection, whose ID may be left empty. Once the engine has
// ended the context, or after Close, it changes nothing and returns the cause.
func (c *Conn) Beat(b Beat) error {
	if b.ID != "" && b.ID != c.id {
		err := fmt.Errorf("%w: the connection of %.64q may not speak for %.64q", ErrForbidden, c.id, b.ID)
		c.source.RefuseFor(c.id, err)
		return err
	}
	b.ID = c.id
	return c.source.engine.observe(c.source, c, &b, c.source.engine.moment(), nil)
}

// Close lets go of the stream, and may be called again. The stream's silence goes on
// counting, so a client that reconnects in time causes no event. To say that it has
// left, send a goodbye first.
func (c *Conn) Close() {
	c.end(fmt.Errorf("the connection of %.64q is %w", c.id, ErrClosed))
	_ = c.source.engine.amend(c.id, func(r *record, _ moment) (change, error) { // without a stream there is nothing to let go
		if r.details().conn == c {
			r.release()
		}
		return change{}, nil
	})
}

// endConn ends the connection that a record had, if it has no longer.
func endConn(had, has *Conn) {
	switch {
	case had == nil || had == has:
	case has != nil:
		had.end(ErrReplaced)
	default:
		had.end(ErrDead)
	}
}

func (e *Engine) endConns() {
	if !e.tracking.Load() {
		return
	}
	e.table.each(func(s *shard) {
		for i := range s.records {
			if c := s.records[i].details().conn; c != nil {
				c.end(errEngineClosed)
			}
		}
	})
}

package engine_test

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/engine/cron"
	"github.com/vitals/vitals/internal/testkit"
)

// A script is one scenario in progress.
type script struct {
	t       *testing.T
	rig     *rig
	sources map[string]*probed
	results []string
}

// run carries out one line, and returns what came of it.
func (s *script) run(line string) []string {
	s.results = nil
	if head, body, ok := strings.Cut(line, ": "); ok && strings.HasPrefix(head, "every ") {
		words := strings.Fields(head) // every 5s for 1m
		step := s.duration(words[1])
		for i := range s.duration(words[3]) / step {
			s.do(strings.ReplaceAll(body, "$i", strconv.Itoa(int(i+1))))
			s.rig.clk.Advance(step)
		}
	} else {
		s.do(line)
	}
	s.noteEvents()
	return s.results
}

func (s *script) noteEvents() {
	for _, ev := range s.rig.sub.Drain() {
		line := fmt.Sprint(ev.Time.Sub(s.rig.start), " ", ev)
		if ev.Incarnation != 0 {
			line += fmt.Sprintf(" [run %d]", ev.Incarnation)
		}
		if ev.Replaced != 0 {
			line += fmt.Sprintf(" [%d replaces %d]", ev.Stream.Incarnation, ev.Replaced)
		}
		s.results = append(s.results, line)
	}
}

func (s *script) do(commands string) {
	for command := range strings.SplitSeq(commands, "; ") {
		words := strings.Fields(command)
		if s.rig == nil {
			cfg := coarse
			if words[0] == "config" {
				s.fill(&cfg, words[1:])
			}
			s.rig, s.sources = newRig(s.t, cfg), map[string]*probed{}
		}
		if err := s.call(words[0], words[1], words[2:]); err != nil {
			s.noteEvents()
			s.results = append(s.results, "error: "+err.Error())
		}
	}
}

func (s *script) call(verb, subject string, args []string) error {
	r := s.rig
	switch verb {
	case "config":
	case "advance":
		r.clk.Advance(s.duration(subject))
	case "pause":
		r.clk.Pause(s.duration(subject))
	case "source":
		cfg := engine.SourceConfig{Name: subject}
		s.fill(&cfg, args)
		s.sources[subject] = r.source(cfg)
	case "down", "up":
		s.sources[subject].down = verb == "down"
	case "close":
		s.sources[subject].Close()
	case "beat":
		b := struct {
			engine.Beat
			Via string
		}{Beat: engine.Beat{ID: subject}}
		if s.fill(&b, args); b.Via != "" {
			return s.sources[b.Via].Observe(b.Beat)
		}
		return r.Observe(b.Beat)
	case "expect":
		return r.Expect(subject, s.expectOptions(args)...)
	case "forget":
		r.Forget(subject)
	case "mute":
		return r.Mute(subject, s.duration(args[0]))
	case "cancel":
		var c engine.Cancellation
		s.fill(&c, args)
		return r.Cancel(subject, c.Incarnation, c.Reason)
	case "ask":
		b := engine.Beat{ID: subject}
		s.fill(&b, args)
		s.noteReply(b)
	case "restart":
		s.restart(s.duration(subject), args)
	case "show":
		s.show(subject, args)
	default:
		s.t.Fatalf("unknown command %q", verb)
	}
	return nil
}

func (s *script) expectOptions(args []string) (opts []engine.ExpectOption) {
	for _, arg := range args {
		switch name, value, _ := strings.Cut(arg, "="); name {
		case "interval":
			opts = append(opts, engine.WithInterval(s.duration(value)))
		case "grace":
			opts = append(opts, engine.WithGrace(s.duration(value)))
		case "cron":
			expr, tz, _ := strings.Cut(strings.ReplaceAll(value, "_", " "), ",")
			schedule, err := cron.Parse(expr, tz)
			testkit.Must(s.t, err)
			opts = append(opts, engine.WithSchedule(schedule))
		case "labels":
			var labels map[string]string
			testkit.Must(s.t, json.Unmarshal([]byte(value), &labels))
			opts = append(opts, engine.WithLabels(labels))
		case "stayleft":
			opts = append(opts, engine.StayLeft())
		default:
			s.t.Fatalf("unknown option %q", name)
		}
	}
	return opts
}

func (s *script) noteReply(b engine.Beat) {
	src, err := s.rig.NewSource(engine.SourceConfig{Name: "asker"})
	testkit.Must(s.t, err)
	reply := src.Answer([]engine.Beat{b}, nil)[0]
	s.noteEvents()
	s.results = append(s.results, fmt.Sprintf("reply: %v news=%v wasdead=%v cancel=%v", reply.State, reply.News, reply.WasDead, reply.Cancel))
}

// restart replaces the engine, after the given downtime, with one restored from its JSON.
// It runs the given command, if any, just before the restore.
func (s *script) restart(downtime time.Duration, first []string) {
	s.noteEvents()
	r := s.rig
	data, err := json.Marshal(r.Streams())
	testkit.Must(s.t, err)
	r.Close()
	r.clk.Advance(downtime)
	r.Engine = testkit.Engine(s.t, r.Config())
	if len(first) > 0 {
		testkit.Must(s.t, s.call(first[0], first[1], first[2:]))
	}
	var streams []engine.Stream
	testkit.Must(s.t, json.Unmarshal(data, &streams))
	testkit.Must(s.t, r.Restore(streams))
	r.sub = r.Subscribe()
}

func (s *script) show(id string, names []string) {
	s.noteEvents()
	st, ok := s.rig.Stream(id)
	if !ok {
		s.results = append(s.results, "no such stream")
		return
	}
	var shown []string
	for _, name := range names {
		shown = append(shown, fmt.Sprintf("%s=%+v", name, s.field(reflect.ValueOf(st), name)))
	}
	s.results = append(s.results, strings.Join(shown, " "))
}

// fill sets a struct's fields from words of the form name=value, or name for true.
func (s *script) fill(target any, words []string) {
	for _, word := range words {
		name, value, given := strings.Cut(word, "=")
		switch field := s.field(reflect.ValueOf(target).Elem(), name).Addr().Interface().(type) {
		case *bool:
			*field = !given || value == "true"
		case *string:
			*field = strings.ReplaceAll(value, "_", " ")
		case *time.Duration:
			*field = s.duration(value)
		default:
			testkit.Must(s.t, json.Unmarshal([]byte(value), field))
		}
	}
}

func (s *script) field(v reflect.Value, name string) reflect.Value {
	field := v.FieldByNameFunc(func(have string) bool { return strings.EqualFold(have, name) })
	if !field.IsValid() {
		s.t.Fatalf("%v has no field %q", v.Type(), name)
	}
	return field
}

func (s *script) duration(text string) time.Duration {
	d, err := time.ParseDuration(text)
	testkit.Must(s.t, err)
	return d
}

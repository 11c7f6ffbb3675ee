package main

import (
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/vitals/vitals/internal/testkit"
)

func TestRunStatusIsTheLastLineHoweverTheOutputIsCut(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for output, want := range map[string]string{
		"one\ntwo\n":                      "two",
		"one\r\ntwo\r\n\r\n  \n":          "two",
		"one\nunfinished":                 "unfinished",
		"10%\r20%\r":                      "20%",
		"\x1b[32mgrün\x1b[0m\n\x1b[0m":    "grün",
		"a\n" + strings.Repeat("x", 9000): strings.Repeat("x", 253) + "...",
	} {
		for range 20 {
			var got string
			var passed strings.Builder
			s := &runStream{w: &passed, progress: func(status string) {
				if status != "" {
					got = status
				}
			}}
			for rest := output; rest != ""; {
				n, err := io.WriteString(s, rest[:1+random.IntN(len(rest))])
				testkit.Must(t, err)
				rest = rest[n:]
			}
			testkit.Equal(t, got, want)
			testkit.Equal(t, passed.String(), output)
			testkit.Equal(t, len(s.open) <= 1024, true)
		}
	}
}

func TestRunBinaryOutputIsProgressButNoStatus(t *testing.T) {
	var statuses []string
	s := &runStream{w: io.Discard, progress: func(status string) { statuses = append(statuses, status) }}
	_, err := io.WriteString(s, "\x1f\x8b\x08\x00\nabc")
	testkit.Must(t, err)
	testkit.Equal(t, statuses, []string{""})
}

func TestRunLinesWaitForTheEndOfTheCommandsLine(t *testing.T) {
	var got strings.Builder
	s := &runStderr{w: &got}
	write := func(text string) {
		n, err := io.WriteString(s, text)
		testkit.Must(t, err)
		testkit.Equal(t, n, len(text))
	}
	s.heartbeat([]byte("[1s]\n"))
	write("half")
	s.heartbeat([]byte("[2s]\n"))
	s.notice("news")
	write(" a")
	s.heartbeat([]byte("[3s]\n"))
	write(" line\nand another")
	s.heartbeat([]byte("[4s]\n"))
	s.close([]string{"the end"})
	testkit.Equal(t, got.String(), "[1s]\nhalf a line\nvitals: news\n[3s]\nand another\nvitals: the end\n")
}

func TestRunHeartbeatsWaitOnlySoLongForTheEndOfALine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var got testkit.Buffer
		s := &runStderr{w: &got, patience: time.Second / 2}
		fmt.Fprint(s, "quick")
		s.heartbeat([]byte("[1s]\n"))
		time.Sleep(s.patience - 1)
		fmt.Fprint(s, " ok\nslow")
		s.heartbeat([]byte("[2s]\n"))
		time.Sleep(s.patience - 1)
		testkit.Equal(t, got.String(), "quick ok\n[1s]\nslow")
		time.Sleep(time.Millisecond)
		s.heartbeat([]byte("[3s]\n"))
		testkit.Equal(t, got.String(), "quick ok\n[1s]\nslow\n[2s]\n[3s]\n")
	})
}

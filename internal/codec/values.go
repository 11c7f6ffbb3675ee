package codec

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// These functions read a JSON value as scripts write it. Their errors say what was wanted.

// AsText reads a string, and a number or boolean as its text.
func AsText(v gjson.Result) (string, error) {
	switch v.Type {
	case gjson.String:
		return v.Str, nil
	case gjson.JSON:
		return "", errors.New("want a string")
	default:
		return v.Raw, nil
	}
}

// asError never fails, since a failure must not be lost for its form. False and the
// exit status 0 are no error, and any other value stands for its own text.
func asError(v gjson.Result) string {
	switch {
	case v.Type == gjson.String:
		return v.Str
	case v.Type == gjson.False, v.Type == gjson.Number && v.Num == 0:
		return ""
	}
	return v.Raw
}

// asBool also reads 0, 1 and the quoted forms, which shells and Perl write.
func asBool(v gjson.Result) (bool, error) {
	text, _ := AsText(v)
	b, err := strconv.ParseBool(text)
	if err != nil {
		return false, errors.New("want true or false")
	}
	return b, nil
}

func asNumber(v gjson.Result) (float64, error) {
	text, _ := AsText(v)
	n, err := strconv.ParseFloat(strings.TrimSpace(text), 64) // wc -l pads its count on macOS
	if err != nil {
		return 0, errors.New("want a number")
	}
	return n, nil
}

func asGauge(v gjson.Result) (float64, error) {
	if v.IsBool() {
		return v.Float(), nil
	}
	return asNumber(v)
}

// AsCount reads a whole number, which may be quoted.
func AsCount(v gjson.Result) (uint64, error) {
	text, _ := AsText(v)
	if n, err := strconv.ParseUint(text, 10, 64); err == nil {
		return n, nil
	}
	// Such as 2.0 and 1e3. Rounding a fraction could hide progress.
	if n, err := asNumber(v); err == nil && n >= 0 && n <= 1<<64 && n == math.Trunc(n) {
		return uint64(min(n, 1<<64-2048)), nil
	}
	return 0, errors.New("want a whole number from 0 to 2^64-1")
}

// AsMillis reads milliseconds, and rounds a fraction of one.
func AsMillis(v gjson.Result) (time.Duration, error) {
	n, err := asNumber(v)
	if err != nil || !(n >= 0) {
		return 0, errors.New("want a number of milliseconds, not negative")
	}
	return fromMillis(uint64(min(math.Round(n), 1<<63))), nil
}

// AsMap reads an object. It leaves out the entries that are null or that as cannot
// read, and its error is about the first of the latter.
func AsMap[V string | float64](v gjson.Result, as func(gjson.Result) (V, error)) (m map[string]V, first error) {
	if !v.IsObject() && !isEmpty(v) {
		return nil, errors.New("want an object")
	}
	m = map[string]V{}
	v.ForEach(func(key, entry gjson.Result) bool {
		if entry.Type == gjson.Null {
			return true
		}
		if value, err := as(entry); err == nil {
			m[key.Str] = value
		} else if first == nil {
			first = fmt.Errorf("for %.64q, %w", key.Str, err)
		}
		return true
	})
	return m, first
}

// isEmpty reports whether v is [] or {}, which PHP and Lua cannot tell apart.
func isEmpty(v gjson.Result) bool {
	return v.Type == gjson.JSON && strings.TrimSpace(v.Raw[1:len(v.Raw)-1]) == ""
}

package seconds

import (
	"testing"
	"time"

	"github.com/vitals/vitals/internal/testkit"
)

func TestSecondsAndDurationsAreRead(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"5": 5 * time.Second, "5s": 5 * time.Second, "  5  ": 5 * time.Second, "+5.": 5 * time.Second,
		"0.5": time.Second / 2, ".5": time.Second / 2, "500ms": time.Second / 2,
		"1m30s": 90 * time.Second, "0": 0,
		"1d": 24 * time.Hour, "1d12h": 36 * time.Hour, "1.5d": 36 * time.Hour, "30d10m": 720*time.Hour + 10*time.Minute,
	} {
		var v, again Value
		testkit.Must(t, v.Set(text))
		testkit.Equal(t, time.Duration(v), want)
		testkit.Must(t, again.Set(v.String()))
		testkit.Equal(t, again, v)
	}
}

func TestRefusalsSayWhatIsWanted(t *testing.T) {
	for text, want := range map[string]string{
		"": "want seconds", "soon": "want seconds", "0,5": "such as 5 or 0.5", "NaN": "want seconds",
		"1m30": "want seconds", "1.2.3": "want seconds", "99999999999": "want seconds",
		"-1": "negative", "-1m": "negative", "-1d": "negative", "--1": "want seconds",
		"d": "1d12h", "1d12": "1d12h", "1h2d": "1d12h", "1d-1h": "1d12h", "1day": "1d12h", "200000d": "1d12h",
	} {
		v := Value(time.Second)
		err := v.Set(text)
		if err == nil {
			t.Fatalf("%q was read as %v", text, &v)
		}
		testkit.Contains(t, err.Error(), want)
		testkit.Equal(t, v, Value(time.Second))
	}
}

func TestDurationsAreWrittenWithDaysAndNoZeroUnitsAtTheEnd(t *testing.T) {
	for _, text := range []string{"0s", "1.5s", "10s", "10m", "1m30s", "10h", "1h30m", "1d", "1d2h24m", "2d500ms"} {
		var v Value
		testkit.Must(t, v.Set(text))
		testkit.Equal(t, Format(time.Duration(v)), text)
	}
}

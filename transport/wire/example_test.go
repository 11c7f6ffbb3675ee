package wire_test

import (
	"fmt"
	"time"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/transport/wire"
)

func ExampleEncodeJSON() {
	data, err := wire.EncodeJSON(engine.Beat{ID: "billing-7", Progress: 40, Interval: 5 * time.Second})
	fmt.Println(string(data), err)
	// Output: {"id":"billing-7","interval_ms":5000,"progress_counter":40} <nil>
}

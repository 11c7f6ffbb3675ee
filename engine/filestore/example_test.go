package filestore_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/engine/filestore"
)

func Example() {
	dir, err := os.MkdirTemp("", "vitals")
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	ctx := context.Background()

	for start := range 2 {
		eng, err := engine.New(engine.Config{})
		if err != nil {
			log.Panic(err)
		}
		st, err := filestore.Open(ctx, filepath.Join(dir, "vitals.db"), eng, filestore.Config{})
		if err != nil {
			log.Panic(err)
		}
		_, known := eng.Stream("mailer")
		fmt.Println("start", start+1, "knows the mailer:", known)

		// Once Sync has returned nil, the change survives a crash.
		if err := errors.Join(eng.Expect("mailer"), eng.Sync(ctx, "mailer")); err != nil {
			log.Panic(err)
		}

		eng.Close()
		if err := st.Close(); err != nil {
			log.Panic(err)
		}
	}
	// Output:
	// start 1 knows the mailer: false
	// start 2 knows the mailer: true
}

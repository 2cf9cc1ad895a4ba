package kmsclient

import (
	"context"
	"sync"

	"github.com/keyturn-project/keyturn/internal/config"
)

// Result is what a probe found out about one KMS provider.
type Result struct {
	Key config.Key
	// KeyID is the ID that a v2 plugin reported, if it got that far.
	KeyID string
	// Err is nil if the plugin has just encrypted and decrypted. It does not name Key.
	Err error
}

// Probe connects to the plugin of each entry, side by side, and runs
// Client.Check once. The results are in the order of entries.
func Probe(ctx context.Context, entries ...config.Entry) []Result {
	results := make([]Result, len(entries))
	var wg sync.WaitGroup
	for i, entry := range entries {
		wg.Go(func() {
			result := &results[i]
			result.Key = entry.Key
			var client *Client
			client, result.Err = Dial(entry)
			if result.Err == nil {
				defer client.Close()
				result.KeyID, result.Err = client.Check(ctx)
			}
		})
	}
	wg.Wait()
	return results
}

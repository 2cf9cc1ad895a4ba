package preflight

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/keyturn-project/keyturn/internal/fault"
	"github.com/keyturn-project/keyturn/internal/kmsclient"
)

func (s *subject) checkKMS(ctx context.Context) (string, error) {
	file, err := s.needFile()
	if err != nil {
		return "", err
	}
	var healthy []string
	var errs []error
	for _, entry := range file.KMSEntries() {
		client, err := kmsclient.Dial(entry)
		if err == nil {
			_, err = client.Check(ctx)
			client.Close()
		}
		if errors.Is(err, kmsclient.ErrUnreachable) {
			err = fault.Unknown(err)
		}
		if err != nil {
			err = fmt.Errorf("%s: %w", entry.Key, err)
		}
		healthy, errs = append(healthy, entry.Key.String()), append(errs, err)
	}
	if len(healthy) == 0 {
		return "", notApplicable("the config has no KMS provider")
	}
	return "healthy: " + strings.Join(healthy, ", "), errors.Join(errs...)
}

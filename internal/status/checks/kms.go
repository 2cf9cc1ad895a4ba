package checks

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/keyturn-project/keyturn/internal/kmsplugin/kmsclient"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

func (s *subject) checkKMS(ctx context.Context) (string, error) {
	file, err := s.needFile()
	if err != nil {
		return "", err
	}
	var healthy []string
	var errs []error
	for _, r := range kmsclient.Probe(ctx, file.KMSEntries()...) {
		healthy = append(healthy, r.Key.String())
		if errors.Is(r.Err, kmsclient.ErrUnreachable) {
			r.Err = fault.Unknown(r.Err)
		}
		if r.Err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", r.Key, r.Err))
		}
	}
	if len(healthy) == 0 {
		return "", notApplicable("the config has no KMS provider")
	}
	if len(errs) == 0 && s.Etcd != nil {
		result, err := scan.FindLost(ctx, scan.Etcd(s.Etcd), file)
		if err != nil {
			return "", fault.Unknown(err)
		}
		errs = append(errs, result.Lost.Err())
	}
	return "healthy: " + strings.Join(healthy, ", "), errors.Join(errs...)
}

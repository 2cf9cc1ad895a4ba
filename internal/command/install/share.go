package install

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

const shareFlag = "share-secret"

// settleSharing decides whether the daemon shares its source, and by which
// secret. The operator's own flags come first. Otherwise it is the key that signs
// service-account tokens, which all of a cluster's API servers must hold alike.
// asked is the value of --share, if that was given.
func (s *setup) settleSharing(share bool, asked *bool) (err error) {
	own := flagValues(s.args, shareFlag)
	if asked != nil && !*asked && len(own) > 0 {
		return fault.Wrap(OptionError(fmt.Sprintf("--share=false contradicts --%s among the flags for \"keyturn run\"", shareFlag))).WithHint(StartAfresh)
	}
	s.sharing = share || len(own) > 0
	if !share || len(own) > 0 {
		return nil
	}
	if s.shareSecret, err = s.server.File("service-account-signing-key-file"); err != nil {
		return err
	}
	if s.shareSecret == "" {
		return fault.Errorf("%s has no --service-account-signing-key-file to share the source by", s.server.Path).
			WithHint("name a secret file that every machine has, after --: --%s=FILE; or pass --share=false", shareFlag)
	}
	return nil
}

// planFirstPublish leaves the published file to the daemon, which proves it
// against etcd and the other members. An installer could not.
func (s *setup) planFirstPublish() (err error) {
	s.awaited = true
	if s.source, err = s.openIfThere(s.sourcePath); err != nil {
		return err
	}
	if s.source == nil && !s.sharing {
		return fault.Errorf("this machine has neither %s nor a source to publish it from", s.publishedPath).
			WithHint("copy a member's source to %s or, if the cluster shares its source, pass --share", s.sourcePath)
	}
	s.dir(filepath.Dir(s.sourcePath), "for the source")
	s.dir(filepath.Dir(s.publishedPath), "for the published file")
	return nil
}

// awaitFirstPublish plans a wait until the daemon has published its first file.
func (s *setup) awaitFirstPublish() {
	s.Changes = append(s.Changes, Change{
		Action: Create, Path: s.publishedPath,
		Summary: "the published file, which keyturn makes from the shared source before the API server's flags change",
		apply: func(ctx context.Context) error {
			published := func(context.Context) (bool, error) { return s.host.exists(s.publishedPath), nil }
			if wait.PollUntilContextCancel(ctx, time.Second, true, published) != nil {
				return errors.New(`keyturn has not published it. "keyturn status" says why; if the other machines do not share their source, copy it here and pass --share=false`)
			}
			return nil
		},
	})
}

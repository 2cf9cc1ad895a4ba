package kmstest

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	kmsv1 "k8s.io/kms/apis/v1beta1"
	kmsv2 "k8s.io/kms/apis/v2"
)

// decrypt authenticates keyID too, so a caller that loses it is found out.
func (p *Plugin) decrypt(ctx context.Context, ciphertext []byte, keyID string) ([]byte, error) {
	s, err := p.admit(ctx, &p.calls.Decrypt)
	if err != nil {
		return nil, err
	}
	plain, err := p.open(s, ciphertext, keyID)
	if err != nil {
		p.update(func(s *state) { s.lastDenial = time.Now() })
	}
	return plain, err
}

// open gets an empty keyID for KMS v1, whose data has no version.
func (p *Plugin) open(s state, ciphertext []byte, keyID string) ([]byte, error) {
	if s.denyDecrypt {
		return nil, status.Error(codes.PermissionDenied, "decryption is denied")
	}
	candidates := []string{keyID}
	if p.config.FixedKeyID && keyID == p.config.KeyID {
		candidates = s.versions
	}
	for _, version := range candidates {
		plain, err := p.aead.Open(nil, nil, ciphertext, []byte(version))
		switch {
		case err != nil:
			continue
		case keyID == "":
		case p.config.PinnedVersion && version != s.version():
			return nil, status.Errorf(codes.Unknown, "the plugin is pinned to key %s, and the ciphertext is of %s", s.version(), version)
		case s.minVersion != "" && slices.Index(s.versions, version) < slices.Index(s.versions, s.minVersion):
			return nil, status.Errorf(codes.Unknown, "key %s is older than the minimum version", version)
		}
		return plain, nil
	}
	return nil, status.Error(codes.InvalidArgument, "the ciphertext was not made with this plugin's key")
}

func (p *Plugin) keyID(s state) string {
	if p.config.FixedKeyID {
		return p.config.KeyID
	}
	return s.version()
}

type v2Service struct {
	kmsv2.UnimplementedKeyManagementServiceServer
	plugin *Plugin
}

func (v v2Service) Status(ctx context.Context, _ *kmsv2.StatusRequest) (*kmsv2.StatusResponse, error) {
	s, err := v.plugin.admit(ctx, &v.plugin.calls.Status)
	if err != nil {
		return nil, err
	}
	health := "ok"
	if time.Since(s.lastDenial) < v.plugin.config.UnhealthyAfterDenial {
		health = "err"
	}
	return &kmsv2.StatusResponse{Version: "v2", Healthz: health, KeyId: v.plugin.keyID(s)}, nil
}

func (v v2Service) Encrypt(ctx context.Context, req *kmsv2.EncryptRequest) (*kmsv2.EncryptResponse, error) {
	s, err := v.plugin.admit(ctx, &v.plugin.calls.Encrypt)
	if err != nil {
		return nil, err
	}
	return &kmsv2.EncryptResponse{Ciphertext: v.plugin.aead.Seal(nil, nil, req.Plaintext, []byte(s.version())), KeyId: v.plugin.keyID(s)}, nil
}

func (v v2Service) Decrypt(ctx context.Context, req *kmsv2.DecryptRequest) (*kmsv2.DecryptResponse, error) {
	plain, err := v.plugin.decrypt(ctx, req.Ciphertext, req.KeyId)
	if err != nil {
		return nil, err
	}
	return &kmsv2.DecryptResponse{Plaintext: plain}, nil
}

type v1Service struct {
	kmsv1.UnimplementedKeyManagementServiceServer
	plugin *Plugin
}

func (v v1Service) Version(ctx context.Context, _ *kmsv1.VersionRequest) (*kmsv1.VersionResponse, error) {
	if _, err := v.plugin.admit(ctx, &v.plugin.calls.Status); err != nil {
		return nil, err
	}
	return &kmsv1.VersionResponse{Version: "v1beta1", RuntimeName: "kmstest", RuntimeVersion: "1"}, nil
}

func (v v1Service) Encrypt(ctx context.Context, req *kmsv1.EncryptRequest) (*kmsv1.EncryptResponse, error) {
	if _, err := v.plugin.admit(ctx, &v.plugin.calls.Encrypt); err != nil {
		return nil, err
	}
	return &kmsv1.EncryptResponse{Cipher: v.plugin.aead.Seal(nil, nil, req.Plain, nil)}, nil
}

func (v v1Service) Decrypt(ctx context.Context, req *kmsv1.DecryptRequest) (*kmsv1.DecryptResponse, error) {
	plain, err := v.plugin.decrypt(ctx, req.Cipher, "")
	if err != nil {
		return nil, err
	}
	return &kmsv1.DecryptResponse{Plain: plain}, nil
}

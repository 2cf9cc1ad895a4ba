package kmsclient

import (
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func TestThrottlingIsNoRefusal(t *testing.T) {
	answer := func(code codes.Code) error { return &statusError{method: "Decrypt", status: status.New(code, "")} }
	for err, want := range map[error]bool{
		answer(codes.Unknown):           true,
		answer(codes.PermissionDenied):  true,
		answer(codes.ResourceExhausted): false,
		answer(codes.Unavailable):       false,
		ErrUnreachable:                  false,
	} {
		if got := isFinal(err); got != want {
			t.Errorf("isFinal(%v) = %v", err, got)
		}
	}
}

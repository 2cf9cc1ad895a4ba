package config

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"

	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// lostHint does not send anyone to "keyturn init", whose new key reads nothing that is stored.
const lostHint = "if the file is lost, copy the published file, which the API server reads, in its place"

// ReadFile returns the content of a regular file of up to 1 MiB. It never
// blocks on a FIFO or a device. Its errors start with the path, and wrap either
// the operating system's error or an *Error.
func ReadFile(path string) ([]byte, error) {
	data, err := readRegular(path)
	if err == nil {
		return data, nil
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	var hint string
	switch {
	case errors.Is(err, fs.ErrNotExist):
		hint = "check the path; " + lostHint
	case errors.Is(err, fs.ErrPermission):
		hint = "run as the file's owner, which is usually root"
	}
	return nil, fault.Errorf("%s: %w", text.Safe(path), err).WithHint("%s", hint)
}

func readRegular(path string) ([]byte, error) {
	// Opening a FIFO or a device can have effects of its own, so look first.
	// The path can still change before the open, hence the flags and second look.
	if err := checkRegular(os.Stat(path)); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	if err := checkRegular(file.Stat()); err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(file, maxSize+1))
	if err == nil && len(data) > maxSize {
		return nil, tooLarge()
	}
	return data, err
}

func checkRegular(info fs.FileInfo, err error) error {
	switch {
	case err != nil:
		return err
	case info.IsDir():
		return &Error{Cause: "this is a directory, not a file", Hint: "name the config file inside it"}
	case info.Mode()&fs.ModeNamedPipe != 0:
		return &Error{Cause: "this is a pipe (FIFO), not a regular file", Hint: "save the config to a file with mode 0600, and name that"}
	case !info.Mode().IsRegular():
		return &Error{Cause: "this is a socket or a device, not a regular file", Hint: "name the config file"}
	case info.Size() > maxSize:
		return tooLarge()
	}
	return nil
}

// ReadSmall is ReadFile for a file that is no config, such as a manifest or a
// certificate. Its errors give no advice, and so suit any of those.
func ReadSmall(path string) ([]byte, error) {
	data, err := readRegular(path)
	if _, unsuitable := errors.AsType[*Error](err); unsuitable {
		return nil, fmt.Errorf("%s is not a regular file of at most 1 MiB", text.Safe(path))
	}
	return data, err
}

// Open reads and parses a file. Its errors start with the path.
func Open(path string) (*File, error) {
	data, err := ReadFile(path)
	if err != nil {
		return nil, err
	}
	f, err := Parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", text.Safe(path), err)
	}
	return f, nil
}

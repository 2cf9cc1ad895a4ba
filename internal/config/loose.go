package config

import "k8s.io/apiserver/pkg/apis/apiserver"

// looseness describes a file with unknown or repeated fields. Before 1.31,
// kube-apiserver passes over them, so a cluster may be running such a file.
type looseness struct {
	fault Error
	// tidy means the same, and every server loads it.
	tidy *File
}

func parseLoose(data []byte, doc *apiserver.EncryptionConfiguration) (*File, error) {
	// A misspelt field also leaves one missing, and the spelling is the cause.
	fault := explainDecoding(data)
	if validate(doc) != nil {
		return nil, fault
	}
	f := newFile(data, doc)
	tidy, err := Render(f.blocks)
	if err != nil {
		return nil, fault
	}
	f.loose = &looseness{*fault, tidy}
	return f, nil
}

// Strict returns why kube-apiserver 1.31 and later would refuse the file, or nil.
func (f *File) Strict() error {
	if f.loose == nil {
		return nil
	}
	fault := f.loose.fault
	return &fault
}

// Loadable returns content that k8s.io/apiserver loads to the file's keys: its
// own bytes, unless Strict refuses them.
func (f *File) Loadable() []byte {
	if f.loose == nil {
		return f.Bytes()
	}
	return f.loose.tidy.Bytes()
}

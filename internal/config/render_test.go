package config

import "testing"

func TestGenerate(t *testing.T) {
	f, err := Generate(AESCBC, []string{"secrets", "*.apps"})
	if err != nil {
		t.Fatal(err)
	}
	u, err := f.Unique(1)
	if err != nil || u.Hash() == f.Hash() {
		t.Fatal(u, err)
	}
}

package kmstest

import "time"

type Calls struct{ Status, Encrypt, Decrypt int }

type Config struct {
	Socket string
	Key    []byte
	KeyID  string

	FixedKeyID           bool
	PinnedVersion        bool
	UnhealthyAfterDenial time.Duration
}

type Plugin struct{ _ []int }

func Start(Config) (*Plugin, error)    { panic(0) }
func (*Plugin) Calls() Calls           { panic(0) }
func (*Plugin) DenyDecrypt(bool)       { panic(0) }
func (*Plugin) Endpoint() string       { panic(0) }
func (*Plugin) Restart() error         { panic(0) }
func (*Plugin) SetDelay(time.Duration) { panic(0) }
func (*Plugin) SetError(error)         { panic(0) }
func (*Plugin) SetHung(bool)           { panic(0) }
func (*Plugin) SetKeyID(string)        { panic(0) }
func (*Plugin) SetMinKeyID(string)     { panic(0) }
func (*Plugin) Stop()                  { panic(0) }

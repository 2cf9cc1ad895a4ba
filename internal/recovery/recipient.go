package recovery

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"filippo.io/age"
	"filippo.io/age/agessh"
	"filippo.io/age/tag"
	"golang.org/x/crypto/ssh"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// None is the value of --recovery-key that means "I back up each new key myself".
const None = "none"

// maxRecipients bounds the records of one key, which are all written before it is promoted.
const maxRecipients = 16

// Recipient is a public key that keys are sealed to.
type Recipient struct {
	// Fingerprint is what "ssh-keygen -l" shows for an SSH key, and alike for any other.
	Fingerprint string
	key         publicKey
}

type publicKey interface {
	age.Recipient
	fmt.Stringer
}

// String returns the public key as a line of a file, without any comment.
func (r Recipient) String() string { return r.key.String() }

// Choice is what the --recovery-key flags say. The zero Choice is no flag at all.
type Choice struct {
	Recipients []Recipient
	// None means that the operator backs up each new key.
	None bool
}

// Made reports whether there is a choice. Without one, keyturn makes no key.
func (c Choice) Made() bool { return c.None || len(c.Recipients) > 0 }

// Fingerprints returns those of the recipients.
func (c Choice) Fingerprints() (fingerprints []string) {
	for _, r := range c.Recipients {
		fingerprints = append(fingerprints, r.Fingerprint)
	}
	return fingerprints
}

// ErrNoChoice is why no key is made.
var ErrNoChoice = errors.New("there is no recovery key, so a new key would exist only on the control-plane machines, and etcd's backups would be unreadable without them")

// GiveOne is the hint for a daemon that has no recovery key.
const GiveOne = `make a pair with "keyturn recovery-key FILE" on another machine, and give the installer or the daemon --recovery-key=FILE.pub on every member; ` +
	"or --recovery-key=none, if you back up each new key yourself"

// ReadChoice reads the values of --recovery-key: files of public keys, or None.
// No error shows anything of a file, nor a value that may be a key.
func ReadChoice(values []string) (Choice, error) {
	if slices.Contains(values, None) {
		if len(values) > 1 {
			return Choice{}, errors.New(`"none" cannot be given beside a file`)
		}
		return Choice{None: true}, nil
	}
	var choice Choice
	for _, path := range values {
		recipients, err := readRecipients(path)
		if err != nil {
			return Choice{}, err
		}
		for _, r := range recipients {
			if !slices.Contains(choice.Fingerprints(), r.Fingerprint) {
				choice.Recipients = append(choice.Recipients, r)
			}
		}
		if len(choice.Recipients) > maxRecipients {
			return Choice{}, fmt.Errorf("there are more than %d public keys", maxRecipients)
		}
	}
	return choice, nil
}

const makeOne = `"keyturn recovery-key FILE" makes a pair, whose public half is FILE.pub; an SSH public key of type ed25519 or RSA will do too`

func readRecipients(path string) ([]Recipient, error) {
	data, err := config.ReadFile(path)
	switch {
	case err != nil && (IsPrivate(path) || strings.HasPrefix(path, "age1") || strings.HasPrefix(path, "ssh-")):
		return nil, fault.Errorf("the value must name a file, and looks like a key").WithHint("save the public key in a file, and name that")
	case errors.Is(err, fs.ErrNotExist):
		return nil, fault.Errorf("%s does not exist", text.Safe(path)).WithHint(makeOne)
	case err != nil:
		return nil, errors.New(fault.Message(err)) // its hints are about configs
	}
	recipients, err := ParseRecipients(config.Text(data))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", text.Safe(path), err)
	}
	return recipients, nil
}

// IsPrivate reports whether a text has a private age or SSH key in it.
func IsPrivate(s string) bool {
	s = strings.ToUpper(s)
	return slices.ContainsFunc([]string{"AGE-SECRET-KEY-", "AGE-PLUGIN-", "PRIVATE KEY-----", "PUTTY-USER-KEY-FILE"}, func(mark string) bool { return strings.Contains(s, mark) })
}

// ParseRecipients reads public keys, one to a line, among blank lines and comments.
func ParseRecipients(file string) ([]Recipient, error) {
	if IsPrivate(file) {
		return nil, fault.Errorf("this is a private key, which must stay off the cluster: whoever has it can read every backup").
			WithHint("give the public half, which is usually beside it with .pub added, and take this file off the machine")
	}
	var recipients []Recipient
	for i, line := range strings.Split(file, "\n") {
		line = strings.TrimSpace(line)
		if line == "" || strings.HasPrefix(line, "#") {
			continue
		}
		r, err := parseRecipient(line)
		if err != nil {
			return nil, fault.Errorf("line %d %w", i+1, err).WithHint(makeOne)
		}
		recipients = append(recipients, r)
	}
	if len(recipients) == 0 {
		return nil, fault.Errorf("there is no public key in it").WithHint(makeOne)
	}
	return recipients, nil
}

// parseRecipient passes on none of the libraries' errors, which quote their input.
//
//nolint:staticcheck // age deprecates all but post-quantum keys, and operators have the others
func parseRecipient(line string) (Recipient, error) {
	var key publicKey
	var err error
	switch {
	case strings.HasPrefix(line, "age1tag1"), strings.HasPrefix(line, "age1tagpq1"):
		key, err = tag.ParseRecipient(line)
	case strings.HasPrefix(line, "age1pq1"):
		key, err = age.ParseHybridRecipient(line)
	case strings.HasPrefix(line, "age1") && strings.Count(line, "1") > 1:
		return Recipient{}, errors.New("is a key that needs an age plugin to seal; for a hardware key, give its age1tag form")
	case strings.HasPrefix(line, "age1"):
		key, err = age.ParseX25519Recipient(line)
	default:
		return parseSSH(line)
	}
	if err != nil {
		return Recipient{}, errors.New("is an age public key that is cut short or mistyped")
	}
	sum := sha256.Sum256([]byte(key.String()))
	return tried(Recipient{"SHA256:" + base64.RawStdEncoding.EncodeToString(sum[:]), key})
}

//nolint:staticcheck // as above
func parseSSH(line string) (Recipient, error) {
	public, _, _, _, err := ssh.ParseAuthorizedKey([]byte(line))
	if err != nil {
		return Recipient{}, errors.New("is not an age or SSH public key")
	}
	var key publicKey
	switch public.Type() {
	case ssh.KeyAlgoED25519:
		key, err = agessh.NewEd25519Recipient(public)
	case ssh.KeyAlgoRSA:
		key, err = agessh.NewRSARecipient(public)
	default:
		return Recipient{}, fmt.Errorf("is an SSH key of type %s, which can sign and cannot seal", public.Type())
	}
	if err != nil {
		return Recipient{}, errors.New("is an SSH key that is malformed, or an RSA key of under 2048 bits")
	}
	return tried(Recipient{ssh.FingerprintSHA256(public), key})
}

// tried refuses now a key that parses and cannot seal, rather than at the next rotation.
func tried(r Recipient) (Recipient, error) {
	if _, err := r.key.Wrap(make([]byte, 16)); err != nil {
		return Recipient{}, errors.New("is a public key that nothing can be sealed to")
	}
	return r, nil
}

// Generate writes a new post-quantum private key to path, and its public key to
// path.pub. If either exists, it writes nothing, and the error wraps fs.ErrExist.
func Generate(path string) (Recipient, error) {
	public := path + ".pub"
	if _, err := os.Lstat(public); err == nil {
		return Recipient{}, &fs.PathError{Op: "create", Path: public, Err: fs.ErrExist}
	}
	identity, err := age.GenerateHybridIdentity()
	if err != nil {
		return Recipient{}, err
	}
	r, err := parseRecipient(identity.Recipient().String())
	if err != nil {
		return Recipient{}, err
	}
	// The private half goes first: a public key without it would seal keys for nobody.
	private := fmt.Sprintf("# keyturn recovery key %s\n# It opens every backup of the cluster. Keep it off the cluster.\n%s\n", r.Fingerprint, identity)
	if err := config.CreateFile(path, []byte(private)); err != nil {
		return Recipient{}, err
	}
	if err := config.CreateFile(public, []byte(r.String()+"\n")); err != nil {
		return Recipient{}, errors.Join(err, os.Remove(path))
	}
	return r, os.Chmod(public, 0o644)
}

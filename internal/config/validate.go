package config

import (
	"fmt"
	"net/url"

	"k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/apis/apiserver/validation"
	"k8s.io/apiserver/pkg/features"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	kmsutil "k8s.io/kms/pkg/util"

	"github.com/keyturn-project/keyturn/internal/config/resource"
)

// validate applies upstream's validation, and then the checks that upstream
// makes only while it builds transformers and dials plugins.
func validate(doc *apiserver.EncryptionConfiguration) *Error {
	if err := checkListLengths(doc); err != nil {
		return err
	}
	if lacksDefaults(doc) {
		return &Error{Field: "apiVersion", Cause: "this version is internal to kube-apiserver", Hint: `write "apiVersion: ` + apiVersion + `"`}
	}
	if errs := validation.ValidateEncryptionConfiguration(doc, true); len(errs) > 0 {
		if err := explainInvalid(doc); err != nil {
			return err
		}
		return &Error{Field: errs[0].Field, Cause: "kube-apiserver does not accept this value", Hint: compareHint}
	}
	if err := checkMasking(doc); err != nil {
		return err
	}
	for i, b := range doc.Resources {
		for j, p := range b.Providers {
			if p.KMS != nil && !isDialable(p.KMS.Endpoint) {
				return &Error{Field: providerField(i, j) + ".kms.endpoint", Cause: `gRPC cannot dial a path with a "%" or a control character in it`, Hint: "rename the socket"}
			}
		}
	}
	return nil
}

// lacksDefaults is true only of a file in the decoder's internal version, on
// which upstream's validation would panic.
func lacksDefaults(doc *apiserver.EncryptionConfiguration) bool {
	for _, b := range doc.Resources {
		for _, p := range b.Providers {
			if k := p.KMS; k != nil && (k.Timeout == nil || (k.APIVersion == "v1" && k.CacheSize == nil)) {
				return true
			}
		}
	}
	return false
}

// isDialable follows an endpoint to gRPC, which parses the socket's path as a
// URL a second time.
func isDialable(endpoint string) bool {
	path, err := kmsutil.ParseEndpoint(endpoint)
	if err != nil {
		return false
	}
	_, err = url.Parse("passthrough:///" + path)
	return err == nil
}

// checkMasking refuses a resource that an earlier wildcard already covers.
func checkMasking(doc *apiserver.EncryptionConfiguration) *Error {
	wildcards := map[string]int{} // to the block that has it
	for i, b := range doc.Resources {
		for j, name := range b.Resources {
			plural, group := resource.Split(name)
			for _, wildcard := range []string{"*." + group, Everything} {
				if earlier, ok := wildcards[wildcard]; ok {
					quote := secretsOfDocument(doc).quote
					return &Error{
						Field: resourceField(i, j),
						Cause: fmt.Sprintf("resource %s is masked by %s in resources[%d]", quote(name), quote(wildcard), earlier),
						Hint:  "put the narrower block first, and name each wildcard once",
					}
				}
			}
			if plural == "*" {
				wildcards[name] = i
			}
		}
	}
	return nil
}

func secretsOfDocument(doc *apiserver.EncryptionConfiguration) secrets {
	var all secrets
	for _, b := range doc.Resources {
		for _, p := range b.Providers {
			_, keys, _ := staticKeys(p)
			for _, k := range keys {
				all = append(all, k.Secret)
			}
		}
	}
	return all
}

// CheckFeatureGates refuses KMS v1, unless this process's feature gate turns it on.
func (f *File) CheckFeatureGates() error {
	for _, e := range f.KMSEntries() {
		if e.Key.Provider == KMSv1 && !utilfeature.DefaultFeatureGate.Enabled(features.KMSv1) {
			return &Error{
				Cause: fmt.Sprintf("provider %q uses KMS v1, which is deprecated and switched off", e.Key.Name),
				Hint:  `set "apiVersion: v2" on the provider if its plugin speaks v2, or pass --feature-gates=KMSv1=true, as kube-apiserver needs too`,
			}
		}
	}
	return nil
}

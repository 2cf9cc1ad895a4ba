package main

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path"
	"strings"
	"time"

	"github.com/keyturn-project/keyturn/internal/install"
)

// The parts of the OCI image specification that a one-layer image needs.
const (
	indexType    = "application/vnd.oci.image.index.v1+json"
	manifestType = "application/vnd.oci.image.manifest.v1+json"
	configType   = "application/vnd.oci.image.config.v1+json"
	layerType    = "application/vnd.oci.image.layer.v1.tar+gzip"
)

type platform struct {
	Architecture string `json:"architecture"`
	OS           string `json:"os"`
}

type descriptor struct {
	MediaType   string            `json:"mediaType"`
	Digest      string            `json:"digest"`
	Size        int               `json:"size"`
	Platform    *platform         `json:"platform,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

// manifest is an image manifest, or with Manifests an index.
type manifest struct {
	SchemaVersion int          `json:"schemaVersion"`
	MediaType     string       `json:"mediaType"`
	Config        *descriptor  `json:"config,omitempty"`
	Layers        []descriptor `json:"layers,omitempty"`
	Manifests     []descriptor `json:"manifests,omitempty"`
}

type imageConfig struct {
	platform
	Created time.Time `json:"created"`
	Config  struct {
		Entrypoint, Env []string
		Labels          map[string]string
	} `json:"config"`
	RootFS struct {
		Type    string   `json:"type"`
		DiffIDs []string `json:"diff_ids"`
	} `json:"rootfs"`
}

// blobs are the content-addressed files of an image layout.
type blobs []file

func (b *blobs) add(mediaType string, data []byte) descriptor {
	d := descriptor{MediaType: mediaType, Digest: digest(data), Size: len(data)}
	*b = append(*b, file{name: "blobs/" + strings.Replace(d.Digest, ":", "/", 1), data: data})
	return d
}

func digest(data []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(data)) }

func encode[T manifest | imageConfig](v T) []byte {
	data, _ := json.Marshal(v) // these types always encode
	return data
}

// image returns an OCI layout, as a tarball, that holds one image for all the
// architectures. There is nothing in it but the binary and its licence.
func (r release) image(binaries []binary) ([]byte, error) {
	license, err := os.ReadFile("LICENSE")
	if err != nil {
		return nil, err
	}
	var content blobs
	index := manifest{SchemaVersion: 2, MediaType: indexType}
	for _, b := range binaries {
		layer, err := r.tar([]file{{install.Binary[1:], b.data, true}, {name: "usr/share/doc/keyturn/copyright", data: license}})
		if err != nil {
			return nil, err
		}
		c := imageConfig{platform: platform{b.arch, "linux"}, Created: r.time}
		c.Config.Entrypoint, c.Config.Env = []string{install.Binary}, []string{"PATH=" + path.Dir(install.Binary)}
		c.Config.Labels = map[string]string{
			"org.opencontainers.image.licenses": "Apache-2.0",
			"org.opencontainers.image.revision": r.revision,
			"org.opencontainers.image.source":   homepage,
			"org.opencontainers.image.version":  r.version,
		}
		c.RootFS.Type, c.RootFS.DiffIDs = "layers", []string{digest(layer)}
		d := content.add(manifestType, encode(manifest{
			SchemaVersion: 2, MediaType: manifestType,
			Config: new(content.add(configType, encode(c))),
			Layers: []descriptor{content.add(layerType, compress(layer))},
		}))
		d.Platform = &c.platform
		index.Manifests = append(index.Manifests, d)
	}
	top := content.add(indexType, encode(index))
	name := install.ImageName(r.version)
	top.Annotations = map[string]string{"io.containerd.image.name": name, "org.opencontainers.image.ref.name": name}
	return r.tar(append([]file{
		{name: "oci-layout", data: []byte(`{"imageLayoutVersion":"1.0.0"}`)},
		{name: "index.json", data: encode(manifest{SchemaVersion: 2, MediaType: indexType, Manifests: []descriptor{top}})},
	}, content...))
}

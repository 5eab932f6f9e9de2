// Command build writes the executor's image as a tar file, with no Docker and no registry.
package main

import (
	"archive/tar"
	"bytes"
	_ "embed"
	"encoding/pem"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

//go:embed mime.types
var mimeTypes []byte

func main() {
	log.SetFlags(0)
	bin := flag.String("bin", "", "directory with the three programs")
	arch := flag.String("arch", "amd64", "their architecture")
	tag := flag.String("tag", "localhost/meshwait:dev", "the image's name")
	out := flag.String("out", "", "tar file to write")
	rootfs := flag.Bool("rootfs", false, "write only the file system, as a plain tar")
	flag.Parse()
	if err := run(*bin, *arch, *tag, *out, *rootfs); err != nil {
		log.Fatal(err)
	}
}

func run(bin, arch, tag, out string, rootfsOnly bool) error {
	files, err := rootFS(bin)
	if err != nil {
		return err
	}
	if rootfsOnly {
		return os.WriteFile(out, files, 0o644)
	}
	ref, err := name.NewTag(tag)
	if err != nil {
		return err
	}
	image, err := assemble(files, arch)
	if err != nil {
		return err
	}
	return tarball.WriteToFile(out, ref, image)
}

func assemble(files []byte, arch string) (v1.Image, error) {
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files)), nil },
		tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	base, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: arch, RootFS: v1.RootFS{Type: "layers"},
		// Artifact GC pods name no command, and rely on the entry point.
		Config: v1.Config{Entrypoint: []string{"argoexec"}, Env: []string{"PATH=/bin"}},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layer)
}

// rootFS has no time or owner in it, so the same programs give the same image.
func rootFS(bin string) ([]byte, error) {
	var layer bytes.Buffer
	var err error
	tw := tar.NewWriter(&layer)
	add := func(h tar.Header, data []byte) {
		if h.Size = int64(len(data)); err == nil {
			err = tw.WriteHeader(&h)
		}
		if err == nil {
			_, err = tw.Write(data)
		}
	}
	read := func(path string) (data []byte) {
		if err == nil {
			data, err = os.ReadFile(path)
		}
		return data
	}
	for _, dir := range []string{"bin/", "etc/", "etc/ssh/", "etc/ssl/", "etc/ssl/certs/"} {
		add(tar.Header{Name: dir, Mode: 0o755}, nil)
	}
	add(tar.Header{Name: "tmp/", Mode: 0o1777}, nil)
	for _, program := range []string{"meshwait", "meshwait-emissary", "meshwait-upstream"} {
		add(tar.Header{Name: "bin/" + program, Mode: 0o755}, read(filepath.Join(bin, program)))
	}
	add(tar.Header{Name: "bin/argoexec", Typeflag: tar.TypeSymlink, Linkname: "meshwait", Mode: 0o777}, nil)
	argo, listErr := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/argoproj/argo-workflows/v3").Output()
	if listErr != nil {
		return nil, fmt.Errorf("find Argo's module: %w", listErr)
	}
	for _, file := range []struct {
		name string
		data []byte
	}{
		{"mime.types", mimeTypes},
		{"nsswitch.conf", []byte("hosts: files dns\n")},
		{"passwd", []byte("root:x:0:0::/root:/sbin/nologin\nargo:x:8737:8737::/tmp:/sbin/nologin\n")},
		// The Git driver must trust the same hosts as in the stock image.
		{"ssh/ssh_known_hosts", read(filepath.Join(strings.TrimSpace(string(argo)), "hack/ssh_known_hosts"))},
		{"ssl/certs/ca-certificates.crt", roots()},
	} {
		add(tar.Header{Name: "etc/" + file.name, Mode: 0o644}, file.data)
	}
	if err == nil {
		err = tw.Close()
	}
	return layer.Bytes(), err
}

// roots leaves out authorities that are trusted only in part, which PEM cannot express.
func roots() (certificates []byte) {
	for root := range bundle.Roots() {
		if root.Constraint == nil {
			certificates = append(certificates, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return certificates
}

// Package manifest turns spec files, as people type them, into SpotRequest
// messages, and requests back into files.
//
// The protobuf descriptors are the only schema. Reading is liberal about
// spelling and strict about meaning: what it cannot place is a fault, never
// dropped, and all faults come back at once with their positions. Whether a
// request makes sense is for the daemon to say; [Set.Locate] gives the daemon's
// faults a position too. No fault quotes user data.
package manifest

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
)

// Limits on each file. A thousand requests, each with all the user data that
// EC2 allows, fit within them.
const (
	// MaxFileSize is the size of a file, in bytes.
	MaxFileSize = 32 << 20
	// MaxExpandedSize is its size with every alias written out, in bytes.
	MaxExpandedSize = 64 << 20
	// MaxSeparators is the number of its lines, commas and brackets.
	MaxSeparators = 2_000_000
	// MaxDepth is how deeply its values may nest.
	MaxDepth = 100
)

// Stdin is the path that means standard input.
const Stdin = "-"

// Set is the requests that some files declare.
type Set struct {
	// Requests are in the order read, and hold no output-only field.
	Requests []*spotdv1.SpotRequest
	origins  []origin
	files    []string
	spill    spill
}

// stdinName stands for [Stdin] in positions.
const stdinName = "<stdin>"

// StdinIsEmpty reports whether standard input was read, and had no request.
func (s *Set) StdinIsEmpty() bool {
	return slices.Contains(s.files, stdinName) && !slices.ContainsFunc(s.origins, func(o origin) bool { return o.file == stdinName })
}

// origin is where a request was declared.
type origin struct {
	file string
	node *yaml.Node
	// partial is set if some of the request could not be read.
	partial bool
}

// Read reads files, directories and [Stdin]. A directory stands for the *.yaml,
// *.yml and *.json files directly in it, in order of name, less hidden ones.
// The error, if any, is [Faults].
func Read(paths []string, stdin io.Reader) (*Set, error) {
	set, faults := ReadPartly(paths, stdin)
	if len(faults) > 0 {
		return nil, faults
	}
	if len(set.Requests) == 0 {
		return nil, Faults{set.NoRequests()}
	}
	return set, nil
}

// ReadPartly is [Read] for one who looks for further faults. The set has
// whatever could be read, which may be nothing, and is not fit to be applied.
func ReadPartly(paths []string, stdin io.Reader) (*Set, Faults) {
	d := newDecoder()
	for _, path := range paths {
		if path == Stdin {
			d.readFile(stdinName, ".", stdin)
			continue
		}
		files, err := expand(path)
		if err != nil {
			d.record(Fault{Position: Position{File: path}, Message: cause(err)})
		}
		for _, file := range files {
			d.openFile(file)
		}
	}
	d.faults.Sort()
	return &d.set, d.faults
}

// NoRequests is the fault of files that declare nothing.
func (s *Set) NoRequests() Fault {
	return Fault{Position: Position{File: strings.Join(s.files, ", ")}, Message: "no requests here; a request needs a name and a spec"}
}

func expand(path string) ([]string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		return []string{path}, nil
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, err
	}
	var files []string
	for _, entry := range entries {
		name := strings.ToLower(entry.Name())
		if !entry.IsDir() && !strings.HasPrefix(name, ".") && slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(name)) {
			files = append(files, filepath.Join(path, entry.Name()))
		}
	}
	if len(files) == 0 {
		return nil, errors.New("this directory has no *.yaml, *.yml or *.json file")
	}
	return files, nil
}

func (d *decoder) openFile(path string) {
	f, err := os.Open(path)
	if err != nil {
		d.record(Fault{Position: Position{File: path}, Message: cause(err)})
		return
	}
	defer f.Close()
	d.readFile(path, filepath.Dir(path), f)
}

func (d *decoder) readFile(name, dir string, r io.Reader) {
	if d.exhausted() {
		return
	}
	d.file, d.dir, d.set.files = name, dir, append(d.set.files, name)
	data, err := readAtMost(r, MaxFileSize)
	if err != nil {
		d.record(Fault{Position: Position{File: name}, Message: cause(err)})
		return
	}
	documents, fault := parse(data)
	d.set.spill.mark(documents)
	for _, document := range documents {
		d.document(document)
	}
	if fault != nil {
		fault.File = name
		d.record(*fault)
	}
}

func readAtMost(r io.Reader, limit int64) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, limit+1))
	if int64(len(data)) > limit {
		return nil, fmt.Errorf("the file is larger than the limit of %d MiB", limit>>20)
	}
	return data, err
}

// cause leaves out the path, which a fault names anyway.
func cause(err error) string {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err.Error()
	}
	return err.Error()
}

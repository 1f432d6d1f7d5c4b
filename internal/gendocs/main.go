// Gendocs writes docs/spec.md and schema/spotrequest.schema.json from the proto's
// comments and the table in package spec. Run it from the repository's root:
//
//	go run ./internal/gendocs
package main

import (
	"context"
	"log"
	"os"
	"path/filepath"
	"strings"

	"github.com/bufbuild/protocompile"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/spotd-project/spotd/internal/spec"
)

const (
	manualPath = "docs/spec.md"
	schemaPath = "schema/spotrequest.schema.json"
)

func main() {
	files, err := generate(".")
	if err != nil {
		log.Fatalf("gendocs, which runs from the repository's root: %v", err)
	}
	for path, content := range files {
		if err := os.WriteFile(path, content, 0o644); err != nil {
			log.Fatal(err)
		}
	}
}

// generate returns the content of each file by its path under root.
func generate(root string) (map[string][]byte, error) {
	// The generated Go code has no comments, so the descriptors come from source.
	compiler := protocompile.Compiler{
		Resolver:       protocompile.WithStandardImports(&protocompile.SourceResolver{ImportPaths: []string{filepath.Join(root, "proto")}}),
		SourceInfoMode: protocompile.SourceInfoStandard,
	}
	files, err := compiler.Compile(context.Background(), "spotd/v1/request.proto")
	if err != nil {
		return nil, err
	}
	request := files[0].Messages().ByName("SpotRequest")
	schema, err := schemaOf(request)
	return map[string][]byte{manualPath: manual(request.Fields().ByName("spec").Message()), schemaPath: schema}, err
}

func comment(d protoreflect.Descriptor) string {
	return strings.Join(strings.Fields(d.ParentFile().SourceLocations().ByDescriptor(d).LeadingComments), " ")
}

func outputOnly(fd protoreflect.FieldDescriptor) bool {
	return strings.HasPrefix(comment(fd), "Output only")
}

// choices returns an enum's values without the zero one, which means unset.
func choices(enum protoreflect.EnumDescriptor) (names, meanings []string) {
	for i := 1; i < enum.Values().Len(); i++ {
		v := enum.Values().Get(i)
		names, meanings = append(names, spec.EnumName(v)), append(meanings, comment(v))
	}
	return names, meanings
}

// valueType names what a file holds for a field, or returns "" if it holds further fields.
func valueType(fd protoreflect.FieldDescriptor) string {
	switch {
	case fd.IsMap():
		return "map"
	case fd.Message() != nil:
		return map[protoreflect.Name]string{"Duration": "duration", "Timestamp": "time"}[fd.Message().Name()]
	case fd.IsList():
		return "list"
	case strings.HasSuffix(string(fd.Name()), "_price"), strings.HasSuffix(string(fd.Name()), "_cost"):
		return "decimal"
	}
	return map[protoreflect.Kind]string{
		protoreflect.StringKind: "text",
		protoreflect.BytesKind:  "base64",
		protoreflect.BoolKind:   "boolean",
		protoreflect.Int32Kind:  "integer",
		protoreflect.DoubleKind: "number",
		protoreflect.EnumKind:   "choice",
	}[fd.Kind()]
}

package manifest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"
	"google.golang.org/protobuf/reflect/protoreflect"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
)

// Far above what EC2 takes, which the daemon checks.
const maxUserDataFileSize = 1 << 20

// A longer name than any system takes is the user data itself.
const maxPathBytes = 4096

func isUserData(field protoreflect.FieldDescriptor) bool {
	return field.ContainingOneof() != nil && field.ContainingOneof().Name() == "user_data_source"
}

// admitUserData reports whether e is the source of a launch's user data, given
// the key of any source before it.
func (d *decoder) admitUserData(e entry, earlier *yaml.Node, path string) bool {
	path = join(path, e.key.Value)
	switch {
	case losesFirstLine(e):
		d.fault(e.key, path, "YAML takes its first line for a comment; write | after the colon, and the text on the lines below")
	case isNull(e.value), earlier != nil && e.merged:
	case earlier != nil:
		d.fault(e.key, path, fmt.Sprintf("%s on line %d gives the user data already; keep one", earlier.Value, earlier.Line))
	default:
		return true
	}
	return false
}

// losesFirstLine spots a script that was pasted with neither quotes nor a |.
func losesFirstLine(e entry) bool {
	if e.value.Style != 0 {
		return false
	}
	for _, comment := range []string{e.key.LineComment, e.key.FootComment, e.value.HeadComment, e.value.LineComment} {
		if strings.HasPrefix(comment, "#!") || strings.HasPrefix(comment, "#cloud-") {
			return true
		}
	}
	return false
}

func (d *decoder) readUserData(n *yaml.Node, launch *spotdv1.Launch, path string) {
	if !d.expect(n, yaml.ScalarNode, path) {
		return
	}
	if strings.Contains(n.Value, "\n") || strings.HasPrefix(n.Value, "#!") || len(n.Value) > maxPathBytes {
		d.fault(n, path, "expected a file's name; for the text itself, use user_data")
		return
	}
	file := n.Value
	if !filepath.IsAbs(file) {
		file = filepath.Join(d.dir, file)
	}
	data, err := d.userDataIn(file)
	switch {
	case err != nil && (d.set.spill[n] || strings.Contains(n.Value, " ")):
		d.fault(n, path, fmt.Sprintf("cannot read this file: %s; for the text itself, use user_data", cause(err)))
	case err != nil:
		d.fault(n, path, fmt.Sprintf("cannot read %s: %s", file, cause(err)))
	case utf8.Valid(data):
		launch.UserDataSource = &spotdv1.Launch_UserData{UserData: string(data)}
	default:
		launch.UserDataSource = &spotdv1.Launch_UserDataBase64{UserDataBase64: data}
	}
}

// userDataIn reads each file once, so that all requests get the same bytes.
func (d *decoder) userDataIn(file string) ([]byte, error) {
	data, known := d.userData[file]
	if !known {
		f, err := os.Open(file)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		if data, err = readAtMost(f, maxUserDataFileSize); err != nil {
			return nil, err
		}
		d.userData[file] = data
	}
	if d.userDataSize += len(data); d.userDataSize > MaxExpandedSize {
		return nil, fmt.Errorf("all user data together is larger than the limit of %d MiB", MaxExpandedSize>>20)
	}
	return data, nil
}

package ec2xml

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"io"
	"math"

	"github.com/tdewolff/parse/v2"
	lexer "github.com/tdewolff/parse/v2/xml"
)

// windowSize is about how much of a document is in memory at once. A page of instances takes megabytes.
const windowSize = 32 << 10

// A tokenizer splits a document into tokens as it arrives. The lexer needs all of its input at
// once, so each window of the document gets a lexer of its own.
type tokenizer struct {
	windows *bufio.Scanner
	window  *parse.Input
	lexer   *lexer.Lexer
}

func newTokenizer(document io.Reader) *tokenizer {
	t := &tokenizer{windows: bufio.NewScanner(document)}
	t.windows.Buffer(make([]byte, windowSize), math.MaxInt)
	t.windows.Split(beforeLastTag)
	t.open(nil)
	return t
}

// beforeLastTag is a [bufio.SplitFunc] that cuts no token in two. A "<" starts a tag anywhere but in a comment
// or in CDATA, so a document that has one of those is not cut from there on. EC2's replies have neither.
// The last tag is held back until the reader is at its end, which an HTTP connection needs to be used again.
func beforeLastTag(data []byte, atEOF bool) (advance int, window []byte, err error) {
	end := bytes.LastIndexByte(data, '<')
	if atEOF {
		end = len(data)
	} else if bytes.IndexByte(data, '!') >= 0 && bytes.Contains(data, []byte("<!")) { // The first test is much the faster.
		end = 0
	}
	if end <= 0 {
		return 0, nil, nil
	}
	return end, data[:end], nil
}

func (t *tokenizer) open(window []byte) {
	t.window = parse.NewInputBytes(window)
	t.lexer = lexer.NewLexer(t.window)
}

// next returns the next token, whose text is valid until the next call. The end of the document is an error.
func (t *tokenizer) next() (token lexer.TokenType, text []byte, err error) {
	for {
		if token, _ = t.lexer.Next(); token != lexer.ErrorToken {
			return token, t.lexer.Text(), nil
		}
		if err := t.lexer.Err(); !errors.Is(err, io.EOF) {
			return token, nil, err
		}
		t.window.Restore() // The lexer has overwritten the byte after its input, which starts the next window.
		if !t.windows.Scan() || t.windows.Err() != nil {
			return token, nil, cmp.Or(t.windows.Err(), io.ErrUnexpectedEOF)
		}
		t.open(t.windows.Bytes())
	}
}

// Package ec2xml decodes EC2's replies into the SDK's own types, several times faster than the SDK.
//
// The SDK decodes through encoding/xml, which is most of what a read of many instances costs.
// Everything else about a call, its errors included, stays the SDK's.
package ec2xml

import (
	"bytes"
	"context"
	"encoding/xml"
	"fmt"
	"hash/maphash"
	"io"
	"reflect"
	"strconv"
	"time"

	smithytime "github.com/aws/smithy-go/time"
	lexer "github.com/tdewolff/parse/v2/xml"
)

// decode fills a struct from the children of a document's root, as a context's [Selection] and [Stream] say.
func decode(ctx context.Context, document io.Reader, into reflect.Value) error {
	d := &decoder{selection: selectionOf(ctx), stream: streamOf(ctx), tokens: newTokenizer(document)}
	if _, found := d.nextChild(); found {
		d.element(into)
	}
	return d.err
}

// A decoder walks a document. After an error it finds no more elements, so that every loop ends.
type decoder struct {
	selection *Selection
	stream    stream
	tokens    *tokenizer
	// chars has the text that nextChild has passed over.
	chars []byte
	// recent has the last text for each hash. Most texts repeat, and so need no memory of their own.
	recent [512]*string
	err    error
}

var seed = maphash.MakeSeed()

func (d *decoder) next() (lexer.TokenType, []byte) {
	token, text, err := d.tokens.next()
	if err != nil {
		d.fail(fmt.Errorf("the document is cut short: %w", err))
	}
	return token, text
}

// nextChild enters the next child of the current element, or else leaves that element.
func (d *decoder) nextChild() (name []byte, found bool) {
	d.chars = d.chars[:0]
	for d.err == nil {
		switch token, text := d.next(); token {
		case lexer.StartTagToken:
			return text, true
		case lexer.EndTagToken, lexer.StartTagCloseVoidToken:
			return nil, false
		case lexer.TextToken:
			d.chars = append(d.chars, d.unescape(text)...)
		case lexer.CDATAToken:
			d.chars = append(d.chars, text...)
		default: // attributes, comments and the like
		}
	}
	return nil, false
}

// unescape leaves entities and carriage returns, which are rare, to encoding/xml.
func (d *decoder) unescape(raw []byte) []byte {
	if bytes.IndexByte(raw, '&') < 0 && bytes.IndexByte(raw, '\r') < 0 {
		return raw
	}
	token, err := xml.NewDecoder(bytes.NewReader(raw)).Token()
	d.fail(err)
	text, _ := token.(xml.CharData)
	return text
}

func (d *decoder) fail(err error) {
	if d.err == nil {
		d.err = err
	}
}

// skip leaves the current element.
func (d *decoder) skip() {
	for depth := 1; depth > 0 && d.err == nil; {
		switch token, _ := d.next(); token {
		case lexer.StartTagToken:
			depth++
		case lexer.EndTagToken, lexer.StartTagCloseVoidToken:
			depth--
		default:
		}
	}
}

// text leaves the current element, and returns its content.
func (d *decoder) text() *string {
	if name, found := d.nextChild(); found {
		d.fail(fmt.Errorf("<%s> stands where a value should", name))
	}
	if d.selection == everything {
		return new(string(d.chars))
	}
	last := &d.recent[maphash.Bytes(seed, d.chars)%uint64(len(d.recent))]
	if *last == nil || **last != string(d.chars) {
		*last = new(string(d.chars))
	}
	return *last
}

var timeType, textType = reflect.TypeFor[time.Time](), reflect.TypeFor[*string]()

// element decodes the current element into v, and leaves it.
func (d *decoder) element(v reflect.Value) {
	if v.Type() == textType { // most elements, for which reflection is worth sparing
		v.Set(reflect.ValueOf(d.text()))
		return
	}
	if v.Kind() == reflect.Pointer {
		v.Set(reflect.New(v.Type().Elem()))
		v = v.Elem()
	}
	switch {
	case v.Kind() == reflect.Slice:
		d.list(v)
	case v.Kind() == reflect.Struct && v.Type() != timeType:
		d.structure(v)
	default:
		d.fail(setValue(v, *d.text()))
	}
}

func (d *decoder) list(v reflect.Value) {
	for _, found := d.nextChild(); found; _, found = d.nextChild() {
		if v.Type().Elem() == d.stream.item {
			d.streamItem()
			continue
		}
		last := v.Len()
		v.Grow(1)
		v.SetLen(last + 1)
		d.element(v.Index(last))
	}
	if v.IsNil() {
		v.Set(reflect.MakeSlice(v.Type(), 0, 0))
	}
}

func (d *decoder) streamItem() {
	item := reflect.New(d.stream.item)
	if d.element(item.Elem()); d.err == nil {
		d.stream.each(item)
	}
}

func (d *decoder) structure(v reflect.Value) {
	fields := d.selection.fieldsOf(v.Type())
	for name, found := d.nextChild(); found; name, found = d.nextChild() {
		if index, wanted := fields.find(name); wanted {
			d.element(v.Field(index))
		} else {
			d.skip()
		}
	}
}

func setValue(v reflect.Value, text string) error {
	switch v.Kind() {
	case reflect.String:
		v.SetString(text)
		return nil
	case reflect.Bool:
		value, err := strconv.ParseBool(text)
		v.SetBool(value)
		return err
	case reflect.Int32, reflect.Int64:
		value, err := strconv.ParseInt(text, 10, 64)
		v.SetInt(value)
		return err
	case reflect.Float32, reflect.Float64:
		value, err := strconv.ParseFloat(text, 64)
		v.SetFloat(value)
		return err
	case reflect.Struct:
		value, err := smithytime.ParseDateTime(text)
		*v.Addr().Interface().(*time.Time) = value
		return err
	default:
		return fmt.Errorf("cannot decode a %v", v.Type())
	}
}

// Package memory measures what single calls cost a real spotd, up to and past the limits of the API.
package memory

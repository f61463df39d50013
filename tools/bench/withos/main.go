// Command withos only exits. Its run time is the floor for a Go program that can read its arguments.
package main

import "os"

func main() { os.Exit(0) }

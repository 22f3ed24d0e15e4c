// The files that one command reads and writes. Each is recorded where it is used, so that no output can
// replace an input or another output, however the paths are spelt. "-" is the standard input or output.
#pragma once

#include <string>

#include "support/spool.h"

namespace rondel::cli {

// Records a file that is read. `use` is for messages, as in "the model".
void note_input(const std::string& path, const char* use);
// Reads all of a file, and records it as note_input does.
std::string read_all(const std::string& path, const char* use);

// The same in constant memory. What comes from a pipe is kept in a temporary file.
Spool open_input(const std::string& path);

// Each claim function records a file that will be written, and is called before the work starts. It throws if
// the file could not be written, has another use in this command, or exists as something that it should not
// replace.
void claim_output(const std::string& path, const char* use,
                  std::string_view allowed = {});  // may replace an `allowed`
void claim_model(const std::string& path);         // may replace the model that was read
void claim_checkpoint(const std::string& path);
void claim_trace(const std::string& path);

// Saves the bytes safely, or prints them if `path` is "-".
void write_file(const std::string& path, std::string bytes);
void write_file(const std::string& path, const Spool& bytes);

// With its dot, or empty if there is none.
std::string extension_of(const std::string& path);

}  // namespace rondel::cli

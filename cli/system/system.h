// What the command asks of the operating system, beyond standard C++. Each system has a file here.
#pragma once

#include <cstdint>
#include <cstdio>
#include <span>
#include <string>
#include <vector>

namespace rondel::cli::system {

// Makes the standard streams carry bytes as they are, and returns the arguments in UTF-8.
std::vector<std::string> start(int count, char** words);

bool is_terminal(FILE* file);

// These return null or -1 if they fail, with the reason in errno.
FILE* open_for_reading(const std::string& path);
// A file that goes when it is closed.
FILE* temporary_file();
// Waits for some bytes, and returns how many it has read: 0 at the end. Nothing else may have read from the
// file.
int64_t read_some(FILE* file, std::span<char> bytes);
// As std::fseek for any size of file. Returns the new position.
int64_t seek(FILE* file, int64_t offset, int origin);

// The most memory that this process has had resident, in bytes.
double peak_memory();

}  // namespace rondel::cli::system

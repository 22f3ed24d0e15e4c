#ifndef NOMINMAX
#define NOMINMAX
#endif
#include <windows.h>
// The rest need windows.h before them.
#include <fcntl.h>
#include <io.h>
#include <psapi.h>
#include <shellapi.h>

#include <filesystem>
#include <random>

#include "rondel/internal/text.h"
#include "system/system.h"

namespace rondel::cli::system {

std::vector<std::string> start(int /*count*/, char** /*words*/) {
  for (FILE* const file : {stdin, stdout, stderr}) _setmode(_fileno(file), _O_BINARY);
  static const UINT console_page = GetConsoleOutputCP();
  SetConsoleOutputCP(CP_UTF8);
  std::atexit([] { SetConsoleOutputCP(console_page); });

  int count = 0;
  wchar_t** const wide = CommandLineToArgvW(GetCommandLineW(), &count);
  std::vector<std::string> words;
  for (const wchar_t* const word : std::span(wide, count)) {
    std::string& text =
        words.emplace_back(WideCharToMultiByte(CP_UTF8, 0, word, -1, nullptr, 0, nullptr, nullptr), '\0');
    WideCharToMultiByte(CP_UTF8, 0, word, -1, text.data(), static_cast<int>(text.size()), nullptr, nullptr);
    text.pop_back();
  }
  LocalFree(wide);
  return words;
}

// The progress bar needs a console that obeys escape sequences.
bool is_terminal(FILE* file) {
  const auto console = reinterpret_cast<HANDLE>(_get_osfhandle(_fileno(file)));
  DWORD mode = 0;
  return GetConsoleMode(console, &mode) != 0 &&
         SetConsoleMode(console, mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING) != 0;
}

FILE* open_for_reading(const std::string& path) { return _wfopen(path_named(path).c_str(), L"rb"); }

// std::tmpfile may use the root folder, where most users cannot write. "D" deletes the file when it is
// closed.
FILE* temporary_file() {
  std::random_device random;
  const std::string name = "rondel-" + std::to_string(random()) + "-" + std::to_string(random());
  return _wfopen((std::filesystem::temp_directory_path() / name).c_str(), L"w+bD");
}

int64_t read_some(FILE* file, std::span<char> bytes) {
  return _read(_fileno(file), bytes.data(), static_cast<unsigned>(bytes.size()));
}

int64_t seek(FILE* file, int64_t offset, int origin) {
  return _fseeki64(file, offset, origin) == 0 ? _ftelli64(file) : -1;
}

double peak_memory() {
  PROCESS_MEMORY_COUNTERS counters{};
  K32GetProcessMemoryInfo(GetCurrentProcess(), &counters, sizeof counters);
  return static_cast<double>(counters.PeakWorkingSetSize);
}

}  // namespace rondel::cli::system

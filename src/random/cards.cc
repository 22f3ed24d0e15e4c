// How many blocks of 256 threads common GPUs hold at once.
#include <algorithm>
#include <cctype>
#include <string>

#include "base/fail.h"
#include "rondel/random.h"

namespace rondel {
namespace {

struct Card {
  std::string_view name;
  int multiprocessors;
  int threads_each;
};

constexpr Card kCards[]{
    {"K80", 13, 2048},       {"P100", 56, 2048},
    {"V100", 80, 2048},      {"T4", 40, 1024},
    {"A100", 108, 2048},     {"L4", 58, 1536},
    {"L40S", 142, 1536},     {"H100 PCIe", 114, 2048},
    {"H100 SXM", 132, 2048}, {"H100 80GB HBM3", 132, 2048},
    {"H200", 132, 2048},     {"RTX A4000", 48, 1536},
    {"RTX 3090", 82, 1536},  {"RTX 4080 Super", 80, 1536},
    {"RTX 4080", 76, 1536},  {"RTX 4090", 128, 1536},
};

// The name in lower case, with one space after each word, and without brand names.
std::string simplify(std::string_view name) {
  std::string spaced(name);
  for (char& letter : spaced) {
    const auto code = static_cast<unsigned char>(letter);
    letter = std::isalnum(code) != 0 ? static_cast<char>(std::tolower(code)) : ' ';
  }
  std::istringstream words(spaced);
  std::string result;
  for (std::string word; words >> word;) {
    if (word != "nvidia" && word != "geforce" && word != "tesla") result += word + " ";
  }
  return result;
}

// Whether the words after a card's name leave its count of multiprocessors alone, as "80GB" does and "Ti" or
// "Laptop" would not.
bool is_packaging(const std::string& rest) {
  std::istringstream words(rest);
  for (std::string word; words >> word;) {
    if (!word.ends_with("gb") && !word.starts_with("sxm") && word != "pcie") return false;
  }
  return true;
}

}  // namespace

int cuda_blocks_of(std::string_view card) {
  const std::string wanted = simplify(card);
  std::string names;
  for (const Card& known : kCards) {
    const std::string name = simplify(known.name);
    if (wanted.starts_with(name) && is_packaging(wanted.substr(name.size()))) {
      return known.multiprocessors * (known.threads_each / 256);
    }
    names.append(names.empty() ? "" : ", ").append(known.name);
  }
  fail("cuda_blocks: the card is \"", card, "\", expected a number or one of: ", names);
}

}  // namespace rondel

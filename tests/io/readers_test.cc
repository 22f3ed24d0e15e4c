// Files that lie or are cut short. The Python tests exchange good ones with NumPy and safetensors.
#include "io/files.h"
#include "support/cases.h"
#include "support/files.h"

namespace rondel::testing {
namespace {

std::string npy_error(const std::string& header, size_t data) {
  const std::string start("\x93NUMPY\1\0", 8);
  return error_of([&] {
    parse_npy(storage_of(start + little_endian(header.size(), 2) + header + std::string(data, 'x')));
  });
}

std::string npy_error(const std::string& descr, const std::string& shape, size_t data) {
  return npy_error("{'descr': " + descr + ", 'fortran_order': False, 'shape': " + shape + "}", data);
}

Storage safetensors(const std::string& header, size_t data) {
  return storage_of(little_endian(header.size(), 8) + header + std::string(data, '\0'));
}

std::string safetensors_error(const std::string& members, size_t data) {
  return error_of([&] { parse_safetensors(safetensors('{' + members + '}', data)); });
}

std::string entry(const std::string& name, const std::string& shape, const std::string& offsets,
                  const std::string& dtype = "F32") {
  return '"' + name + R"(":{"dtype":")" + dtype + R"(","shape":)" + shape + R"(,"data_offsets":)" + offsets +
         "}";
}

TEST(Npy, NamesWhatIsWrongWithAHeader) {
  EXPECT_EQ(npy_error("{ \"shape\":(2L,1),'fortran_order':True,\n'descr':'=u2',}  \n", 4), "no error");
  EXPECT_EQ(npy_error("'<f4'", "(3,)", 11),
            "the file is cut short: float32 of shape [3] has 12 bytes, but 11 follow the header");
  EXPECT_EQ(npy_error("'<f4'", "()", 5), "float32 of shape [] has 4 bytes, but 5 follow the header");
  EXPECT_EQ(npy_error("'<f4'", "(-1,)", 0), "the header has \"-1,)}\", expected a size from 0 to 2^63 - 1");
  EXPECT_TRUE(npy_error("'<f4'", "(4611686018427387904, 4)", 0).ends_with("does not fit in 64 bits"));
  EXPECT_TRUE(npy_error("'|O'", "(1,)", 8).starts_with("the dtype is \"|O\", which is pickled objects"));
  EXPECT_EQ(npy_error("[('a', '<f4')]", "(1,)", 4), "the dtype is a structure, expected numbers");
  EXPECT_EQ(npy_error("{'descr': '<f4', 'shape': ()}", 4), "the header lacks fortran_order");
  EXPECT_TRUE(npy_error("'<f4'", "(), 'shape': (1,)", 4).starts_with("the header has the key \"shape\""));
}

TEST(Safetensors, NamesWhatIsWrongWithAHeader) {
  const std::string a = entry("a", "[2]", "[0,8]");
  EXPECT_EQ(safetensors_error(a, 7), "the file is cut short: tensor \"a\" ends at 8, the data at 7");
  EXPECT_EQ(safetensors_error(a, 9), "1 bytes follow the last tensor");
  EXPECT_EQ(safetensors_error(a + "," + a, 8), "the JSON has the key \"a\" twice");
  EXPECT_EQ(safetensors_error(a + "," + entry("b", "[2]", "[4,12]"), 12),
            "tensor \"b\" starts at 4, expected 8, with no gap or overlap");
  EXPECT_EQ(safetensors_error(entry("a", "[3]", "[0,8]"), 8),
            "tensor \"a\": data_offsets is [0, 8], but float32 of shape [3] has 12 bytes");
  for (const char* size : {"[-1]", "[1.0]", "[18446744073709551615]"}) {
    EXPECT_EQ(safetensors_error(entry("a", size, "[0,4]"), 4),
              "tensor \"a\": shape[0] is not a whole number from 0 to 2^63 - 1");
  }
  EXPECT_EQ(safetensors_error(entry("\\u001b[2J", "[1]", "[0,4]", "F24"), 4),
            "tensor \"?[2J\": dtype \"F24\" is not one that Rondel has");
  EXPECT_EQ(safetensors_error(R"("__metadata__":{"epoch":3})", 0), "metadata \"epoch\" is not a string");
  EXPECT_EQ(safetensors_error("\"a\":" + std::string(10000, '['), 0),
            "the JSON is nested deeper than the limit of 64");
  EXPECT_EQ(safetensors_error({"}\0", 2}, 0), "the JSON has a zero at byte 2");
  EXPECT_TRUE(safetensors_error("\"a\":nul", 0).starts_with("the JSON is not valid at byte"));
}

TEST(Safetensors, CopiesOnlyWhatIsMisaligned) {
  const Storage bytes =
      safetensors('{' + entry("a", "[1]", "[0,1]", "U8") + "," + entry("b", "[1]", "[1,5]") + "}  ", 5);
  const TensorFile file = parse_safetensors(bytes);
  EXPECT_EQ(file.tensors.at("a").storage().identity(), bytes.identity());
  EXPECT_NE(file.tensors.at("b").storage().identity(), bytes.identity());
}

TEST(Files, EveryCutIsAnErrorThatNamesTheFile) {
  const TemporaryFolder folder;
  const Tensor tensor = Random(1).tensor({2, 3});
  save_npy(folder.path / "npy", tensor);
  save_safetensors(folder.path / "safetensors", {{{"a", tensor}}, {{"key", "value"}}});
  for (const bool copy : {false, true}) {
    const auto load = [&](const std::string& format, const std::filesystem::path& path) {
      return format == "npy" ? load_npy(path, {copy}) : load_safetensors(path, {copy}).tensors.at("a");
    };
    for (const std::string format : {"npy", "safetensors"}) {
      EXPECT_TRUE(same_bits(load(format, folder.path / format), tensor));
      const std::string whole = read_file(folder.path / format);
      for (size_t size = 0; size < whole.size(); ++size) {
        const auto path = folder.write("cut", whole.substr(0, size));
        ASSERT_TRUE(error_of([&] { load(format, path); }).starts_with(path.string() + ": "))
            << format << " " << size;
      }
    }
  }
}

TEST(Files, SavingReplacesAWholeFileUnderAnyNameAndLeavesNothingElse) {
  const TemporaryFolder folder;
  const std::filesystem::path path = folder.path / u8"größe-模型-🎸.npy";
  for (const int64_t size : {5, 2}) {
    save_npy(path, Tensor::zeros({size}));
    EXPECT_EQ(load_npy(path, {.copy = false}).numel(), size);
  }
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path), {}), 1);
  EXPECT_NE(error_of([&] { load_npy(folder.path / u8"模型"); }).find("模型"), std::string::npos);
  EXPECT_TRUE(
      error_of([&] { save_npy(folder.path, Tensor::zeros({})); }).ends_with("it is not a regular file"));
}

#ifndef __linux__
TEST(Files, SharedMemoryIsRefusedByName) {
  EXPECT_NE(error_of([] { Storage(8).share_memory(); }).find("only on Linux"), std::string::npos);
}
#endif

#ifndef _WIN32
TEST(Files, SavingKeepsLinksAndPermissionsAndRefusesWhatIsNoFile) {
  namespace fs = std::filesystem;
  const TemporaryFolder folder;
  const auto path = folder.write("old", "text");
  fs::permissions(path, fs::perms{0660});
  fs::create_symlink("old", folder.path / "link");
  save_npy(folder.path / "link", Tensor::zeros({2}));
  EXPECT_EQ(load_npy(path).numel(), 2);
  EXPECT_EQ(fs::status(path).permissions(), fs::perms{0660});
  EXPECT_TRUE(
      error_of([&] { save_npy(folder.path, Tensor::zeros({})); }).ends_with("it is not a regular file"));
  EXPECT_TRUE(error_of([&] {
                save_npy(folder.path / "no/such", Tensor::zeros({}));
              }).ends_with("No such file or directory"));
  EXPECT_EQ(error_of([&] {
              save_safetensors(path, {{{"\xff", Tensor::zeros({})}}});
            }),
            "\"\xff\" is not UTF-8");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path), {}), 2);

  fs::remove(path);
  save_npy(folder.path / "link", Tensor::zeros({3}));
  EXPECT_EQ(load_npy(path).numel(), 3);
}
#endif

}  // namespace
}  // namespace rondel::testing

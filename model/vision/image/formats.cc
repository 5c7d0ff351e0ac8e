// libjpeg and libpng need error handlers that do not return. Ours throw: the libraries hold nothing on the stack that a
// longjmp would not also abandon, and the unwinding frees their state.

#include "model/vision/image/formats.h"

#include <fmt/core.h>
#include <png.h>
#include <webp/demux.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <memory>
#include <new>
#include <utility>

// clang-format off: jpeglib.h needs <cstdio> before it, and jerror.h needs jpeglib.h.
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

namespace rote {
namespace {

constexpr uint64_t kMaxPixels = 100'000'000;
constexpr uint64_t kMaxSide = 1'000'000;  // Resizing takes time and memory in proportion to a side, too.
constexpr int kMaxJpegScans = 100;        // Encoders write about ten. Each may take a few bytes and visit every pixel.

template <auto Free, typename T>
auto Own(T* pointer) {
  return std::unique_ptr<T, decltype([](T* owned) { Free(owned); })>(pointer);
}

const uint8_t* Unsigned(std::string_view bytes) { return reinterpret_cast<const uint8_t*>(bytes.data()); }
std::string_view Chars(const uint8_t* data, size_t size) { return {reinterpret_cast<const char*>(data), size}; }

InputError Damaged(std::string_view format, std::string_view detail) {
  return InputError(fmt::format("the {} data is damaged, cut short or of an unsupported kind ({})", format, detail));
}

// Checks the size that a header claims, and allocates nothing.
Image EmptyImage(uint64_t width, uint64_t height) {
  if (width > kMaxSide || height > kMaxSide || width * height > kMaxPixels) {
    throw InputError(fmt::format("it is {}x{}, and the limits are {} megapixels and {} pixels a side; scale it down",
                                 width, height, kMaxPixels / 1'000'000, kMaxSide));
  }
  return {static_cast<int>(width), static_cast<int>(height)};
}

size_t PixelCount(const Image& image) { return static_cast<size_t>(image.width) * image.height; }

uint8_t MultiplyLevels(int a, int b) { return (a * b + 127) / 255; }
uint8_t OnWhite(uint8_t level, uint8_t alpha) { return 255 - MultiplyLevels(255 - level, alpha); }

// [pixels, 4] to [pixels, 3], merging the fourth channel into each of the others.
template <auto Merge>
std::vector<uint8_t> MergeFourthChannel(const uint8_t* in, size_t pixels) {
  std::vector<uint8_t> rgb(pixels * 3);
  for (size_t i = 0; i < pixels; ++i) {
    for (int c = 0; c < 3; ++c) rgb[i * 3 + c] = Merge(in[i * 4 + c], in[i * 4 + 3]);
  }
  return rgb;
}

[[noreturn]] void OnJpegError(j_common_ptr jpeg) {
  std::array<char, JMSG_LENGTH_MAX> message = {};
  jpeg->err->format_message(jpeg, message.data());
  throw Damaged("JPEG", message.data());
}

// After most warnings libjpeg makes pixels up. The harmless ones are quirks of cameras that lose nothing.
void OnJpegMessage(j_common_ptr jpeg, int level) {
  const int code = jpeg->err->msg_code;
  const bool is_harmless = code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR || code == JWRN_NOT_SEQUENTIAL;
  if (level < 0 && !is_harmless) OnJpegError(jpeg);
}

void OnJpegProgress(j_common_ptr jpeg) {
  if (reinterpret_cast<j_decompress_ptr>(jpeg)->input_scan_number > kMaxJpegScans) {
    throw InputError(fmt::format("it has over {} progressive scans; save it again as a plain JPEG", kMaxJpegScans));
  }
}

// Reads an APP1 segment, and keeps the first that holds EXIF data in the string at `client_data`.
boolean ReadJpegExif(j_decompress_ptr jpeg) {
  const std::string_view rest = Chars(jpeg->src->next_input_byte, jpeg->src->bytes_in_buffer);
  const size_t size = rest.size() < 2 ? 0 : Unsigned(rest)[0] * 256 + Unsigned(rest)[1];  // Counts these two bytes.
  if (size < 2 || size > rest.size()) throw Damaged("JPEG", "its metadata has a wrong length");
  const std::string_view segment = rest.substr(2, size - 2);
  auto& exif = *static_cast<std::string*>(jpeg->client_data);
  if (exif.empty() && segment.starts_with(kExifPrefix)) exif = segment;
  jpeg->src->next_input_byte += size;
  jpeg->src->bytes_in_buffer -= size;
  return TRUE;
}

struct PngReader {
  ~PngReader() { png_destroy_read_struct(&png, &info, nullptr); }

  png_structp png = png_create_read_struct(
      PNG_LIBPNG_VER_STRING, nullptr, [](png_structp, const char* message) { throw Damaged("PNG", message); },
      [](png_structp, const char* /*warning*/) {});
  png_infop info = png_create_info_struct(png);
};

void ReadPngBytes(png_structp png, uint8_t* out, size_t size) {
  auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
  if (size > rest.size()) throw Damaged("PNG", "the file ends early");
  std::copy_n(Unsigned(rest), size, out);
  rest.remove_prefix(size);
}

}  // namespace

StoredImage DecodeJpeg(std::string_view bytes) {
  jpeg_error_mgr errors = {};
  jpeg_progress_mgr progress = {.progress_monitor = OnJpegProgress};
  jpeg_decompress_struct jpeg = {.err = jpeg_std_error(&errors)};
  errors.error_exit = OnJpegError;
  errors.emit_message = OnJpegMessage;
  jpeg_create_decompress(&jpeg);
  const auto owner = Own<jpeg_destroy_decompress>(&jpeg);
  jpeg.progress = &progress;
  jpeg_mem_src(&jpeg, Unsigned(bytes), bytes.size());

  // Not jpeg_save_markers, which takes quadratic time on a file of many markers.
  StoredImage stored;
  jpeg.client_data = &stored.exif;
  jpeg_set_marker_processor(&jpeg, JPEG_APP0 + 1, ReadJpegExif);
  jpeg_read_header(&jpeg, TRUE);
  stored.image = EmptyImage(jpeg.image_width, jpeg.image_height);

  const bool is_cmyk = jpeg.out_color_space == JCS_CMYK;  // libjpeg turns YCCK into this too.
  if (!is_cmyk) jpeg.out_color_space = JCS_RGB;
  jpeg_start_decompress(&jpeg);
  const size_t row_size = static_cast<size_t>(jpeg.output_width) * jpeg.output_components;
  std::vector<uint8_t> pixels(row_size * jpeg.output_height);
  while (jpeg.output_scanline < jpeg.output_height) {
    uint8_t* row = &pixels[jpeg.output_scanline * row_size];
    jpeg_read_scanlines(&jpeg, &row, 1);
  }
  jpeg_finish_decompress(&jpeg);
  // Files follow Adobe in storing 255 for no ink, so a colour is its ink's level times black's.
  stored.image.rgb =
      is_cmyk ? MergeFourthChannel<MultiplyLevels>(pixels.data(), PixelCount(stored.image)) : std::move(pixels);
  return stored;
}

StoredImage DecodePng(std::string_view bytes) {
  const PngReader reader;
  png_structp png = reader.png;
  png_infop info = reader.info;
  if (info == nullptr) throw std::bad_alloc();
  png_set_read_fn(png, &bytes, ReadPngBytes);
  png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);  // EmptyImage has the better message.
  png_set_crc_action(png, PNG_CRC_ERROR_QUIT, PNG_CRC_ERROR_QUIT);
  // Skip every chunk that the pixels do not need, as some inflate to great sizes, and keep EXIF unparsed.
  png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
  png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_ALWAYS, Unsigned("eXIf"), 1);
  png_read_info(png, info);
  StoredImage stored = {EmptyImage(png_get_image_width(png, info), png_get_image_height(png, info))};

  png_set_expand(png);  // Palettes, under 8 bits, and tRNS.
  png_set_strip_16(png);
  png_set_gray_to_rgb(png);
  const int passes = png_set_interlace_handling(png);
  png_read_update_info(png, info);
  const size_t row_size = png_get_rowbytes(png, info);
  std::vector<uint8_t> pixels(row_size * stored.image.height);
  for (int pass = 0; pass < passes; ++pass) {
    for (int y = 0; y < stored.image.height; ++y) png_read_row(png, &pixels[y * row_size], nullptr);
  }
  png_read_end(png, info);

  png_unknown_chunkp exif = nullptr;
  if (png_get_unknown_chunks(png, info, &exif) > 0) stored.exif = Chars(exif->data, exif->size);
  const bool has_alpha = png_get_channels(png, info) == 4;
  stored.image.rgb =
      has_alpha ? MergeFourthChannel<OnWhite>(pixels.data(), PixelCount(stored.image)) : std::move(pixels);
  return stored;
}

StoredImage DecodeWebp(std::string_view bytes) {
  const WebPData data = {Unsigned(bytes), bytes.size()};
  const auto chunks = Own<WebPDemuxDelete>(WebPDemux(&data));
  if (!chunks) throw Damaged("WebP", "its chunks cannot be read");
  StoredImage stored = {EmptyImage(WebPDemuxGetI(chunks.get(), WEBP_FF_CANVAS_WIDTH),
                                   WebPDemuxGetI(chunks.get(), WEBP_FF_CANVAS_HEIGHT))};
  if (WebPChunkIterator exif = {}; WebPDemuxGetChunk(chunks.get(), "EXIF", 1, &exif) != 0) {
    stored.exif = Chars(exif.chunk.bytes, exif.chunk.size);
    WebPDemuxReleaseChunkIterator(&exif);
  }

  // To this decoder a still image is an animation of one frame.
  const auto decoder = Own<WebPAnimDecoderDelete>(WebPAnimDecoderNew(&data, nullptr));
  uint8_t* rgba = nullptr;
  int timestamp = 0;
  if (!decoder || WebPAnimDecoderGetNext(decoder.get(), &rgba, &timestamp) == 0) {
    throw Damaged("WebP", "its pixels cannot be decoded");
  }
  stored.image.rgb = MergeFourthChannel<OnWhite>(rgba, PixelCount(stored.image));
  return stored;
}

}  // namespace rote

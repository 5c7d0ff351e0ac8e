#ifndef ROTE_ENGINE_SERVER_ACCESS_H_
#define ROTE_ENGINE_SERVER_ACCESS_H_

#include <string>
#include <string_view>

// Who may use the server. The checks throw Refusal, and take an absent header as an empty one.
namespace rote {

// For a numeric address.
bool IsLoopback(const std::string& address);

// A web page can make a browser send requests to this machine, also under a name of the page's own that it points here.
// `own_name` is the one that the server was told to listen on.
void RefuseWebPages(std::string_view host, std::string_view origin, std::string_view own_name);

void CheckApiKey(std::string_view authorization, std::string_view key);

}  // namespace rote

#endif  // ROTE_ENGINE_SERVER_ACCESS_H_

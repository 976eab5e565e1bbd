# Turns findings.sarif into the commands that make a GitHub runner annotate lines.
# $folder is where its paths start, from the top of the workspace.

def as_message: gsub("%"; "%25") | gsub("\r"; "%0D") | gsub("\n"; "%0A");
def as_property: as_message | gsub(":"; "%3A") | gsub(","; "%2C");

# A URI has each byte that is not plain as %XX, and a character may take several.
def hex: explode | map(if . > 57 then . - 55 else . - 48 end) | .[0] * 16 + .[1];
def character:
  length as $bytes
  | reduce .[1:][] as $byte (.[0] % [128, 32, 16, 8][$bytes - 1]; . * 64 + $byte % 64)
  | [.] | implode;
def decoded: gsub("(?<it>%[0-7C-F].(%[89AB].)*)"; .it | split("%")[1:] | map(hex) | character);

# A location with no message only stands in for a line that is not known.
def place:
  .locations[0] | select(.message) | .physicalLocation
  | select(.artifactLocation.uri | startswith("file:") | not)
  | ($folder + "/" + (.artifactLocation.uri | decoded) | ltrimstr("./")) as $file
  | ",file=\($file | as_property),line=\(.region.startLine)";

.runs[].results[]
| (if .level == "error" then "error" else "notice" end) as $command
| "::\($command) title=crashgate%3A \(.ruleId)\(place // "")::\(.message.text | as_message)"

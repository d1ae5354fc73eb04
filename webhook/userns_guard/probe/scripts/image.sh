# This runs in the image under test, which may hold no program at all, so it uses only what the shell has built in.
while read -r key first rest; do
  case $key in
    Uid:) echo "user $first" ;;
    Gid:) echo "group $first" ;;
    Groups:) echo "groups $first $rest" ;;
  esac
done </proc/self/status

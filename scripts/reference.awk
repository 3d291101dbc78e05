# Prepares a header for Doxygen, line for line, so that the headers need none of its commands.
# Each header becomes a group below its folder's, and what is "for the library's own use" becomes private.
FNR == 1 {
  header = FILENAME
  sub(/.*include\/dataparallel\//, "", header)
  topic = header
  sub(/\/.*/, "", topic)
  group = header
  gsub(/[\/.]/, "_", group)
}

# The comments above the first #include describe the header.
!in_code && /^\/\/ / { about = about substr($0, 3) }
/^#include/ { in_code = 1 }

/^namespace dataparallel(::testing)? \{/ {
  has_names = 1
  print $0 " /** @addtogroup " group " */ /** @{ */"
  next
}
/^\} \/\/ namespace dataparallel(::testing)?$/ { print "/** @} */ }"; next }

/^ *\/\/ (The rest is f|F)or the library's own use/ { print "private:"; next }
{ sub(/For the library's own use.*/, "@private"); print }

END { if (has_names) printf "/** @defgroup %s <dataparallel/%s>\n@ingroup topic_%s\n%s */\n", group, header, topic, about }

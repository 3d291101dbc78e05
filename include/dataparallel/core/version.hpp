#pragma once

/// The release, as 10000 x major + 100 x minor + patch. Release 1.0 does not define it.
#define DATAPARALLEL_VERSION 10100

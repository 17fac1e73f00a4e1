"""Where each ecosystem wants its files. Paths hold `{name}`; templates are under templates/packages/."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Layout:
    headers: str  # folder of the C headers
    sources: str  # folder of the C sources
    for_boards: bool = True
    editable: dict[str, str] = field(default_factory=dict)  # manifests and examples: the template of each path
    wrapped_in: str | None = None  # folder of NAME.c, where a file in `sources` must include it to set its flags


BARE = Layout(".", ".", for_boards=False)
LAYOUTS = {
    "cmake": Layout(
        "include",
        "src",
        for_boards=False,
        editable={"CMakeLists.txt": "cmake/CMakeLists.txt", "example/main.c": "cmake/main.c"},
    ),
    "arduino": Layout(
        "src",
        "src",
        editable={
            "library.properties": "arduino/library.properties",
            "examples/{name}_loop/{name}_loop.ino": "arduino/sketch.cpp",
        },
        wrapped_in="extras",
    ),
    "platformio": Layout(
        "include",
        "src",
        editable={
            "library.json": "platformio/library.json",
            "examples/loop/platformio.ini": "platformio/platformio.ini",
            "examples/loop/src/main.cpp": "arduino/sketch.cpp",
        },
    ),
    "zephyr": Layout(
        "include",
        "src",
        editable={
            "zephyr/module.yml": "zephyr/module.yml",
            "zephyr/Kconfig": "zephyr/Kconfig",
            "CMakeLists.txt": "zephyr/CMakeLists.txt",
            "samples/loop/CMakeLists.txt": "zephyr/sample.cmake",
            "samples/loop/prj.conf": "zephyr/prj.conf",
            "samples/loop/src/main.c": "zephyr/main.c",
        },
    ),
    "esp-idf": Layout(
        "include",
        "src",
        editable={
            "idf_component.yml": "esp-idf/idf_component.yml",
            "CMakeLists.txt": "esp-idf/CMakeLists.txt",
            "examples/loop/CMakeLists.txt": "esp-idf/project.cmake",
            "examples/loop/sdkconfig.defaults": "esp-idf/sdkconfig.defaults",
            "examples/loop/main/CMakeLists.txt": "esp-idf/main.cmake",
            "examples/loop/main/main.c": "esp-idf/main.c",
        },
    ),
}

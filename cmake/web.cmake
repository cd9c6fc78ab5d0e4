# The web page, bundled into the files that src/server/app.c embeds. `make` installs its packages.
set(web ${CMAKE_SOURCE_DIR}/web)
set(bundle ${CMAKE_BINARY_DIR}/web)
file(GLOB web_sources CONFIGURE_DEPENDS ${web}/src/*)
add_custom_command(
    OUTPUT ${bundle}/app.js ${bundle}/app.css ${bundle}/land.json
    COMMAND node_modules/.bin/esbuild app=src/main.ts --bundle --minify --format=esm
            --log-level=warning --outdir=${bundle}
    COMMAND ${CMAKE_COMMAND} -E copy node_modules/world-atlas/land-50m.json ${bundle}/land.json
    WORKING_DIRECTORY ${web}
    DEPENDS ${web_sources} ${web}/package-lock.json
    COMMENT "Bundling the web page")
set_source_files_properties(src/server/app.c PROPERTIES
    COMPILE_DEFINITIONS WEB_BUNDLE="${bundle}"
    OBJECT_DEPENDS "${bundle}/app.js;${bundle}/app.css;${bundle}/land.json")

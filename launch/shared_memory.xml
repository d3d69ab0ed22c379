<?xml version="1.0" encoding="UTF-8"?>
<!-- Fast DDS with room in shared memory for whole frames. It helps the process that publishes, so
     give it to the camera driver too. Make segment_size about four times a frame's bytes. -->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>didh_shared_memory</transport_id>
      <type>SHM</type>
      <segment_size>25165824</segment_size>
    </transport_descriptor>
    <transport_descriptor>
      <transport_id>didh_udp</transport_id>
      <type>UDPv4</type>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="didh_ros" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>didh_shared_memory</transport_id>
        <transport_id>didh_udp</transport_id>
      </userTransports>
      <useBuiltinTransports>false</useBuiltinTransports>
      <builtin>
        <discovery_config>
          <!-- A node that starts on localhost can wait for this, which is 3 s by default. -->
          <leaseAnnouncement>
            <sec>1</sec>
            <nanosec>0</nanosec>
          </leaseAnnouncement>
        </discovery_config>
      </builtin>
    </rtps>
  </participant>
</profiles>
